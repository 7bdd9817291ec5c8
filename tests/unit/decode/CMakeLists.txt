dsv4_unit_test(seed dsv4_decode dsv4_files dsv4_count_allocations OpenSSL::Crypto Threads::Threads)
dsv4_unit_test(sampler dsv4_decode dsv4_files)
dsv4_unit_test(loop dsv4_decode)
