# What `make gpu-bundle` builds. It installs the component gpu-check beside the product.
add_custom_target(bundle_programs)
add_dependencies(bundle_programs dsv4 dsv4-rank man_pages)
function(dsv4_add_to_bundle target)
  add_dependencies(bundle_programs ${target})
  install(TARGETS ${target} COMPONENT gpu-check EXCLUDE_FROM_ALL)
endfunction()

# dsv4_gpu_program(NAME SOURCE... [LINK LIBRARY...]) builds NAME for a real GPU if there is nvcc,
# and NAME-emu for the emulator if there is that.
function(dsv4_gpu_program name)
  cmake_parse_arguments(program "" "" LINK ${ARGN})
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  if(dsv4_has_nvcc)
    add_executable(${name} ${program_UNPARSED_ARGUMENTS})
    target_link_libraries(${name} PRIVATE ${program_LINK} dsv4_model dsv4_gpu dsv4_cuda_headers)
    dsv4_add_to_bundle(${name})
  endif()
  if(TARGET dsv4_emulated_gpu)
    add_executable(${name}-emu ${program_UNPARSED_ARGUMENTS})
    target_link_libraries(${name}-emu PRIVATE ${program_LINK} dsv4_model dsv4_emulated_gpu
                          dsv4_cuda_headers)
  endif()
endfunction()

add_subdirectory(check)
dsv4_gpu_program(dsv4-kernel-tests test_kernels.c kernel_cases.c model_shapes.c)
dsv4_gpu_program(dsv4-gpu-bench bench/kernel_times.c bench/main.c bench/steps.c)

if(dsv4_has_nvcc)
  target_sources(dsv4-gpu-bench PRIVATE bench/limits.cu)
  add_test(NAME gpu-kernels COMMAND dsv4-kernel-tests --full)
  set_tests_properties(gpu-kernels PROPERTIES SKIP_RETURN_CODE 77)
endif()
if(TARGET dsv4_emulated_gpu)
  foreach(order forward reverse)
    add_test(NAME emulated-kernels-${order} COMMAND dsv4-kernel-tests-emu)
    set_tests_properties(emulated-kernels-${order} PROPERTIES TIMEOUT 1800
                         ENVIRONMENT DSV4_EMU_ORDER=${order})
  endforeach()
  set_tests_properties(emulated-kernels-reverse PROPERTIES LABELS slow)
  add_test(NAME emulated-kernels-large COMMAND dsv4-kernel-tests-emu --full)
  set_tests_properties(emulated-kernels-large PROPERTIES TIMEOUT 1800 LABELS release)

  add_executable(test_device_memory test_memory.c)
  target_link_libraries(test_device_memory PRIVATE dsv4_placement dsv4_emulated_gpu dsv4_cuda_headers)
  add_test(NAME device-memory COMMAND test_device_memory)
  set_tests_properties(device-memory PROPERTIES
                       ENVIRONMENT "DSV4_EMU_FAULT=idle;DSV4_EMU_MEMORY=80000000000")
endif()
