# Each program is built for a real GPU if there is nvcc, and for the emulator if there is that.
function(dsv4_gpu_program name)
  if(dsv4_has_nvcc)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE dsv4_gpu dsv4_cuda_headers)
  endif()
  if(TARGET dsv4_emulated_gpu)
    add_executable(${name}-emu ${ARGN})
    target_link_libraries(${name}-emu PRIVATE dsv4_emulated_gpu dsv4_cuda_headers)
  endif()
endfunction()

dsv4_gpu_program(dsv4-kernel-tests test_kernels.c)

# The layer alone, since the rest of the model needs libraries.
set(model model/layer.c model/pages.c model/state.c bench/profile_table.c)
list(TRANSFORM model PREPEND ${PROJECT_SOURCE_DIR}/rank/)
dsv4_gpu_program(dsv4-layer-bench layer_bench.c random_layers.c ${model})

if(dsv4_has_nvcc)
  target_sources(dsv4-layer-bench PRIVATE limits.cu)
  add_test(NAME gpu-kernels COMMAND dsv4-kernel-tests --full)
  set_tests_properties(gpu-kernels PROPERTIES SKIP_RETURN_CODE 77)
endif()
if(TARGET dsv4_emulated_gpu)
  foreach(order forward reverse)
    add_test(NAME emulated-kernels-${order} COMMAND dsv4-kernel-tests-emu)
    set_tests_properties(emulated-kernels-${order} PROPERTIES TIMEOUT 900
                         ENVIRONMENT DSV4_EMU_ORDER=${order})
  endforeach()
endif()
