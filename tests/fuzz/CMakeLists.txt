# Each harness is a property test, and with DSV4_FUZZ a libFuzzer program too.
# See docs/development.md.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_definitions(DSV4_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set(support constraint_properties.c fuzz.c model_properties.c mutate.c service.c)

# How many mutations the tests try: about a second's worth.
set(runs safetensors=10000 gguf=2000 config=2000 tokenizer=3000 request=2000 reply=1000 state=300
         resume=150 schema=500 pattern=300)

if(DSV4_TESTS)
  add_library(dsv4_fuzz_driver STATIC driver.c ${support})
  target_link_libraries(dsv4_fuzz_driver PUBLIC dsv4_mode_parts dsv4_model HDF5::HDF5)
  target_link_options(dsv4_fuzz_driver INTERFACE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray)
endif()

# The libraries themselves would bring MPI and the kernels, so their sources are compiled again.
if(DSV4_FUZZ)
  set(sources kernels/blocks.c kernels/cache.c kernels/cpu/pool.c kernels/grids.c kernels/matrix.c)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  foreach(library base files hdf5 text model constrain sample engine api batch_flags mode_parts)
    get_target_property(folder dsv4_${library} SOURCE_DIR)
    get_target_property(files dsv4_${library} SOURCES)
    list(TRANSFORM files PREPEND ${folder}/ REGEX "^[^/]")
    list(APPEND sources ${files})
  endforeach()
  add_library(dsv4_instrumented STATIC EXCLUDE_FROM_ALL libfuzzer.c ${support} ${sources})
  target_link_libraries(dsv4_instrumented PUBLIC
    PkgConfig::JANSSON HDF5::HDF5 OpenSSL::Crypto Threads::Threads m)
  set(checks -fsanitize=fuzzer,address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # base/arena.c looks for gcc's macro, which older versions of clang lack.
  target_compile_options(dsv4_instrumented PUBLIC ${checks} -D__SANITIZE_ADDRESS__=1)
  target_compile_definitions(dsv4_instrumented PRIVATE DSV4_DATA_FROM_PROGRAMS="unused")
  target_link_options(dsv4_instrumented PUBLIC ${checks})
endif()

foreach(entry ${runs})
  string(REGEX MATCH "(.*)=(.*)" entry ${entry})
  set(name ${CMAKE_MATCH_1})
  if(DSV4_TESTS)
    add_executable(properties_${name} fuzz_${name}.c)
    target_link_libraries(properties_${name} PRIVATE dsv4_fuzz_driver)
    add_test(NAME properties_${name} COMMAND properties_${name} ${CMAKE_MATCH_2})
    set_tests_properties(properties_${name} PROPERTIES TIMEOUT 300)
  endif()
  if(DSV4_FUZZ)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE dsv4_instrumented)
  endif()
endforeach()
