dsv4_unit_test(rounding dsv4_kernels)
dsv4_unit_test(vectors dsv4_base)
dsv4_unit_test(products dsv4_no_gpu)
dsv4_unit_test(operations dsv4_no_gpu)
dsv4_unit_test(pool dsv4_kernels)
dsv4_unit_test(top_k dsv4_no_gpu)

add_executable(product_loop product_loop.c)
target_link_libraries(product_loop dsv4_kernels)
set_target_properties(product_loop PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The pool again under ThreadSanitizer, which cannot share a program with the other sanitizers.
# The check runs a program, since some kernels lay memory out in a way that it refuses.
function(dsv4_check_thread_sanitizer)
  include(CheckCSourceRuns)
  set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
  set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=thread)
  check_c_source_runs("int main(void) { return 0; }" DSV4_HAS_THREAD_SANITIZER)
endfunction()

if(NOT DSV4_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  dsv4_check_thread_sanitizer()
endif()
if(DSV4_HAS_THREAD_SANITIZER AND NOT DSV4_SANITIZE)
  set(sources base/buffer.c base/controls.c base/error.c base/log.c base/output.c base/process.c
              kernels/cpu/pool.c)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  dsv4_unit_test(pool_races SOURCE test_pool.c Threads::Threads m)
  target_sources(test_pool_races PRIVATE ${sources})
  target_compile_options(test_pool_races PRIVATE -fsanitize=thread)
  target_link_options(test_pool_races PRIVATE -fsanitize=thread)
  set_tests_properties(pool_races PROPERTIES ENVIRONMENT TSAN_OPTIONS=halt_on_error=1
                       SKIP_REGULAR_EXPRESSION "ThreadSanitizer: unexpected memory mapping")
endif()
