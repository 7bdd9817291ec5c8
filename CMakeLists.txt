cmake_minimum_required(VERSION 3.20)
project(dsv4 VERSION 0.1.0 LANGUAGES C)

option(DSV4_TESTS "Build the unit tests (needs cmocka)" OFF)
option(DSV4_WERROR "Treat warnings as errors" OFF)
option(DSV4_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE DSV4_VERSION="${PROJECT_VERSION}")
# Contraction would let the compiler choose where to fuse, and so change bits between builds.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers)
if(DSV4_WERROR)
  add_compile_options(-Werror)
endif()
if(DSV4_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_subdirectory(base)
add_subdirectory(io)
add_subdirectory(kernels)
add_subdirectory(comm)
add_subdirectory(rank)
add_subdirectory(launcher)

# The programs look for the built-in model beside themselves.
file(GLOB toy_model CONFIGURE_DEPENDS demo/model/*)
foreach(file ${toy_model})
  get_filename_component(name ${file} NAME)
  configure_file(${file} toy-model/${name} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

if(DSV4_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
