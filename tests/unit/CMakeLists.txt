pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# dsv4_unit_test(NAME [SOURCE FILE] LIBRARY...) builds and registers a test, by default test_NAME.c.
function(dsv4_unit_test name)
  cmake_parse_arguments(test "" SOURCE "" SOURCE test_${name}.c ${ARGN})
  add_executable(test_${name} ${test_SOURCE})
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${test_UNPARSED_ARGUMENTS})
  target_compile_definitions(test_${name} PRIVATE DSV4_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  if(CMAKE_CROSSCOMPILING) # qemu takes some twenty times as long
    set_tests_properties(${name} PROPERTIES TIMEOUT 3000)
  endif()
endfunction()

add_library(dsv4_count_allocations OBJECT allocations.c)
target_link_options(dsv4_count_allocations INTERFACE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap)

add_subdirectory(api)
add_subdirectory(base)
add_subdirectory(comm)
add_subdirectory(engine)
add_subdirectory(io)
add_subdirectory(kernels)
add_subdirectory(model)
add_subdirectory(modes)
add_subdirectory(text)

# Found as libcuda.so.1 by the launcher's tests.
add_library(fake_driver MODULE ../launcher/fake_driver.c)

# Preloaded into a rank by the tests in job/ and grid/.
add_library(faulty_attach MODULE ../grid/faulty_attach.c)
add_library(corrupt_logits MODULE ../job/corrupt_logits.c)
target_link_libraries(corrupt_logits PRIVATE MPI::MPI_C)
