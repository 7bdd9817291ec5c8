add_library(dsv4_serve STATIC
  access.c answer_writer.c answers.c desk.c errors.c front.c loop.c metrics.c state_folder.c ticket.c
  workers.c)
target_link_libraries(dsv4_serve PUBLIC dsv4_http dsv4_request PRIVATE Threads::Threads)
