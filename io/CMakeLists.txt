add_library(dsv4_files STATIC
  durable.c file.c gguf.c gguf_split.c hub_cache.c journal.c jsonl_outline.c lines.c model_path.c
  own_files.c safetensors.c spool.c tensors.c text_forms.c weight_digests.c)
file(RELATIVE_PATH data_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/dsv4)
set_property(SOURCE own_files.c PROPERTY COMPILE_DEFINITIONS
             DSV4_DATA_FROM_PROGRAMS="${data_from_programs}")
target_link_libraries(dsv4_files PUBLIC dsv4_base PkgConfig::JANSSON PRIVATE Threads::Threads)

add_library(dsv4_hdf5 STATIC
  hdf5_helpers.c logits_file.c results_file.c results_layout.c results_record.c state_file.c
  tree_file.c)
target_link_libraries(dsv4_hdf5 PUBLIC dsv4_files PRIVATE HDF5::HDF5)

add_subdirectory(http)
add_subdirectory(text)
