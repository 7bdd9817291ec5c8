dsv4_unit_test(deltas dsv4_api)
