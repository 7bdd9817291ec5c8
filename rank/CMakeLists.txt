# Several libraries, so that the launcher and most unit tests link no MPI.
add_subdirectory(model)
add_subdirectory(sample)
add_subdirectory(engine)
add_subdirectory(api)
add_subdirectory(modes)

add_executable(dsv4-rank)
target_link_libraries(dsv4-rank PRIVATE dsv4_modes dsv4_gpu
                      $<IF:$<BOOL:${dsv4_has_nvcc}>,dsv4_link,dsv4_no_link>)
