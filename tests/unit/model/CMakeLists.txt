dsv4_unit_test(layout dsv4_job)
dsv4_unit_test(stage dsv4_model dsv4_count_allocations)
