add_library(dsv4_comm STATIC channel.c collective.c comm.c transfer.c watch.c)
target_link_libraries(dsv4_comm PUBLIC dsv4_base PRIVATE MPI::MPI_C Threads::Threads)
