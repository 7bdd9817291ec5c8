# What `dsv4 submit` checks too, without MPI.
add_library(dsv4_batch_flags STATIC deadline.c paths.c shard.c)
target_link_libraries(dsv4_batch_flags PUBLIC dsv4_files)

add_library(dsv4_batch STATIC envelope.c input.c manifest.c output.c progress.c resume.c run.c store.c)
target_link_libraries(dsv4_batch PUBLIC dsv4_batch_flags dsv4_hdf5 dsv4_job dsv4_request)
