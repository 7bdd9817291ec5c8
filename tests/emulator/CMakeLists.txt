# The product's own .cu files, compiled for the host. Fibers switch stacks in x86-64 assembly.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()
set(CMAKE_CXX_STANDARD 17)

get_property(kernels GLOBAL PROPERTY dsv4_cuda_kernels)
list(APPEND kernels ../gpu/bench/limits.cu)
set_source_files_properties(${kernels} planted_faults.cu PROPERTIES LANGUAGE CXX)
include_directories(.)
add_compile_options(-g1 -fno-strict-aliasing -fcf-protection=none -Wno-unknown-pragmas)

add_library(dsv4_emulator OBJECT memory.cpp ptx.cpp runtime.cpp tensor_core.cpp threads.cpp ${kernels})
target_link_libraries(dsv4_emulator PRIVATE dsv4_cuda_headers)
set_source_files_properties(ptx.cpp tensor_core.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_compile_definitions(dsv4_emulator PRIVATE
  DSV4_EMULATED_NCCL="${PROJECT_BINARY_DIR}/libemulated_nccl.so")
dsv4_gpu_library(dsv4_emulated_gpu dsv4_cuda_host dsv4_emulator)
target_link_libraries(dsv4_emulated_gpu INTERFACE stdc++)

add_executable(dsv4-rank-emu)
target_link_libraries(dsv4-rank-emu PRIVATE dsv4_modes dsv4_link dsv4_emulated_gpu)
set_target_properties(dsv4-rank-emu PROPERTIES ENABLE_EXPORTS ON)

add_executable(planted-faults planted_faults.cu)
target_link_libraries(planted-faults PRIVATE dsv4_emulated_gpu dsv4_cuda_headers)

add_executable(count-work count_work.cpp)
target_link_libraries(count-work PRIVATE dsv4_model dsv4_emulated_gpu dsv4_cuda_headers)

add_executable(test_tensor_core test_tensor_core.cpp tensor_core.cpp)
add_test(NAME tensor-core COMMAND test_tensor_core)

if(DSV4_NCCL_INCLUDE_DIR)
  add_library(emulated_nccl MODULE nccl.cpp)
  target_include_directories(emulated_nccl SYSTEM PRIVATE ${DSV4_NCCL_INCLUDE_DIR})
  target_link_libraries(emulated_nccl PRIVATE dsv4_cuda_headers)
  set_target_properties(emulated_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
