add_library(dsv4_files STATIC
  file.c jsonl_outline.c lines.c own_files.c spool.c store/durable.c store/journal.c
  store/scratch_queue.c text_forms.c text_stream.c
  weights/gguf.c weights/gguf_folder.c weights/gguf_split.c weights/hub_cache.c weights/model_path.c weights/safetensors.c
  weights/tensors.c weights/weight_digests.c)
file(RELATIVE_PATH data_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/dsv4)
set_property(SOURCE own_files.c PROPERTY COMPILE_DEFINITIONS
             DSV4_DATA_FROM_PROGRAMS="${data_from_programs}")
target_link_libraries(dsv4_files PUBLIC dsv4_base PkgConfig::JANSSON PRIVATE Threads::Threads)

add_library(dsv4_hdf5 STATIC
  store/hdf5_helpers.c store/logits_file.c store/results_file.c store/results_layout.c
  store/results_record.c store/state_file.c store/tree_file.c)
target_link_libraries(dsv4_hdf5 PUBLIC dsv4_files PRIVATE HDF5::HDF5)

add_subdirectory(http)
add_subdirectory(text)
