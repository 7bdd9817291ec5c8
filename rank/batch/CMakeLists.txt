add_library(dsv4_batch STATIC
  deadline.c envelope.c input.c manifest.c output.c paths.c progress.c resume.c run.c store.c)
target_link_libraries(dsv4_batch PUBLIC dsv4_hdf5 dsv4_job dsv4_request)
