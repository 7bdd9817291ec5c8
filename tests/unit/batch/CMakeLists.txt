dsv4_unit_test(deadline dsv4_batch)
