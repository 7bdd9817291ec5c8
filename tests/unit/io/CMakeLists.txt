add_library(dsv4_scratch STATIC scratch.c)
target_link_libraries(dsv4_scratch PUBLIC dsv4_files PkgConfig::CMOCKA)

dsv4_unit_test(durable dsv4_scratch)
dsv4_unit_test(lines dsv4_scratch dsv4_count_allocations)
