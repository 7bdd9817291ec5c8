dsv4_unit_test(deltas dsv4_api)
dsv4_unit_test(stop_strings dsv4_api)
