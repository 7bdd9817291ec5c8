# The launcher links this one, which needs no MPI.
add_library(dsv4_process_manager STATIC forwarding.c process_manager.c)
target_link_libraries(dsv4_process_manager PUBLIC dsv4_base)

add_library(dsv4_comm STATIC
  all_gather.c channel.c collective.c comm.c group.c start.c transfer.c watch.c)
target_link_libraries(dsv4_comm PUBLIC dsv4_process_manager PRIVATE MPI::MPI_C Threads::Threads)

# A program links one of these. The first calls whichever CUDA runtime the program has.
if(CUDAToolkit_FOUND AND DSV4_NCCL_INCLUDE_DIR)
  add_library(dsv4_link OBJECT gpu_gather.c link.c nccl_library.c)
  target_include_directories(dsv4_link SYSTEM PRIVATE ${DSV4_NCCL_INCLUDE_DIR})
  target_link_libraries(dsv4_link PUBLIC ${CMAKE_DL_LIBS} Threads::Threads PRIVATE dsv4_cuda_headers)
else()
  add_library(dsv4_link OBJECT link_absent.c)
endif()
add_library(dsv4_no_link OBJECT link_absent.c)
