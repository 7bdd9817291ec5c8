# It only starts the other programs, so a GPU that hangs cannot stop it.
add_executable(gpu-check
  baselines.c bits.c findings.c fixtures.c jobs.c kernels.c logits.c main.c nccl.c profile.c
  setup.c speed.c toy.c)
target_link_libraries(gpu-check PRIVATE dsv4_hdf5 dsv4_model dsv4_no_gpu HDF5::HDF5 ${CMAKE_DL_LIBS})
configure_file(torch_baselines.py ${PROJECT_BINARY_DIR}/torch_baselines.py COPYONLY)
dsv4_add_to_bundle(gpu-check)
install(FILES torch_baselines.py DESTINATION ${CMAKE_INSTALL_DATADIR}/dsv4
        COMPONENT gpu-check EXCLUDE_FROM_ALL)
