dsv4_unit_test(rounding dsv4_kernels)
dsv4_unit_test(vectors dsv4_base)
dsv4_unit_test(products dsv4_no_gpu)
dsv4_unit_test(operations dsv4_no_gpu)
