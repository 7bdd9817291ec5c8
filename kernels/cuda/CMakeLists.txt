# A program that links dsv4_kernels also links one of dsv4_gpu, dsv4_no_gpu and the emulator's.
# They bring their objects, because those and the library call each other.
function(dsv4_gpu_library name)
  add_library(${name} INTERFACE)
  foreach(objects ${ARGN})
    target_sources(${name} INTERFACE $<TARGET_OBJECTS:${objects}>)
  endforeach()
  target_link_libraries(${name} INTERFACE dsv4_kernels)
endfunction()

add_library(dsv4_cuda_absent OBJECT absent.c)
dsv4_gpu_library(dsv4_no_gpu dsv4_cuda_absent)

set(kernels wide_products.cu narrow_products.cu attention.cu expert_cache.cu mixing.cu products.cu
    selection.cu shards.cu streams.cu tasks.cu tensor_attention.cu tiles.cu)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY dsv4_cuda_kernels ${kernels})

if(CUDAToolkit_FOUND)
  add_library(dsv4_cuda_host OBJECT cuda.c device.c fusion.c graphs.c launch.c memory.c)
  target_link_libraries(dsv4_cuda_host PRIVATE dsv4_cuda_headers)
endif()
if(dsv4_has_nvcc)
  add_library(dsv4_cuda_kernels OBJECT ${kernels})
  dsv4_gpu_library(dsv4_gpu dsv4_cuda_host dsv4_cuda_kernels)
  target_link_libraries(dsv4_gpu INTERFACE CUDA::cudart_static stdc++)
else()
  dsv4_gpu_library(dsv4_gpu dsv4_cuda_absent)
endif()
