pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# dsv4_unit_test(NAME LIBRARY...) builds and registers test_NAME.c of the calling folder.
function(dsv4_unit_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
  target_compile_definitions(test_${name} PRIVATE DSV4_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(text)
