add_library(dsv4_plain_sampler STATIC plain.c)
target_link_libraries(dsv4_plain_sampler PUBLIC dsv4_sample)

add_executable(dsv4-sampler-bench main.c)
target_link_libraries(dsv4-sampler-bench PRIVATE dsv4_plain_sampler)
