add_executable(dsv4-constraint-bench main.c)
target_link_libraries(dsv4-constraint-bench PRIVATE dsv4_engine dsv4_plain_sampler)
