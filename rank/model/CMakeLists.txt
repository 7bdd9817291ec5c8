add_library(dsv4_model STATIC
  capture.c config.c cut.c stage.c stage_readout.c stage_run.c
  draft/drafter.c draft/drafter_files.c kv_cache/kv_cache.c
  kv_cache/pages.c kv_cache/snapshot.c layers/engram.c layers/engram_constants.c
  layers/engram_hash.c layers/engram_reader.c layers/engram_table.c layers/layer.c
  layers/products.c layers/weights.c layers/workspace.c load/checkpoint.c load/config_gguf.c load/config_json.c
  load/config_reader.c load/config_v41.c load/gguf_names.c load/loader.c load/mxfp8_layout.c load/quantization.c
  load/storage.c load/synthetic.c load/synthetic_values.c load/zero_tail.c)
target_link_libraries(dsv4_model PUBLIC dsv4_files dsv4_kernels PRIVATE dsv4_text Threads::Threads)
