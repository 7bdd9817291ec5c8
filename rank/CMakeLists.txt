# Several libraries, so that the launcher and most unit tests link no MPI.
add_library(dsv4_model STATIC
  model/checkpoint.c model/config.c model/config_gguf.c model/config_json.c model/config_v41.c
  model/config_reader.c
  model/cut.c model/drafter.c model/drafter_files.c model/engram.c model/engram_constants.c
  model/engram_hash.c model/engram_reader.c model/engram_table.c model/gguf_names.c model/layer.c
  model/loader.c model/pages.c model/placement.c model/snapshot.c model/stage.c
  model/stage_run.c model/state.c model/storage.c model/synthetic.c model/synthetic_values.c
  model/quantization.c model/weights.c model/workspace.c model/zero_tail.c)
target_link_libraries(dsv4_model PUBLIC dsv4_files dsv4_kernels PRIVATE dsv4_text Threads::Threads)

add_library(dsv4_decode STATIC
  decode/budget.c decode/capacity.c decode/fair_share.c decode/lookup.c decode/loop.c decode/marks.c
  decode/pacer.c decode/parcel.c decode/prefixes.c decode/reply.c decode/roster.c decode/scheduler.c
  decode/scheduler_feed.c decode/scheduler_plan.c decode/slots.c decode/stop_strings.c
  sample/draw.c sample/field.c sample/filters.c sample/heap.c sample/logprobs.c sample/mirostat.c
  sample/repetition.c sample/sampler.c sample/seed.c sample/top_p.c)
target_link_libraries(dsv4_decode PUBLIC dsv4_base PkgConfig::JANSSON PRIVATE dsv4_model)

add_library(dsv4_layout STATIC job/fitting.c job/flags.c job/layout.c)
target_link_libraries(dsv4_layout PUBLIC dsv4_model)

add_library(dsv4_job STATIC
  job/binding.c job/bus_error.c job/drawer.c job/engine.c job/feed.c job/identity.c job/load_watch.c
  job/machine.c job/messages.c job/pipeline.c job/prompt_cache.c job/roll_call.c job/round_costs.c
  job/saving.c job/sites.c job/speculation.c job/timeline.c job/transport.c)
target_link_libraries(dsv4_job PUBLIC dsv4_comm dsv4_decode dsv4_hdf5 dsv4_layout dsv4_text
                      PRIVATE PkgConfig::HWLOC)

add_subdirectory(batch)
add_subdirectory(bench)
add_subdirectory(check)
add_subdirectory(measure)
add_subdirectory(predict)
add_subdirectory(request)
add_subdirectory(serve)

add_library(dsv4_modes OBJECT
  main.c modes/batch.c modes/bench.c modes/check.c modes/command_line.c modes/generate.c
  modes/input.c modes/many.c modes/mode.c modes/score.c modes/serve.c)
target_link_libraries(dsv4_modes PUBLIC dsv4_batch dsv4_bench dsv4_check dsv4_request dsv4_serve)

add_executable(dsv4-rank)
target_link_libraries(dsv4-rank PRIVATE dsv4_modes dsv4_gpu
                      $<IF:$<BOOL:${dsv4_has_nvcc}>,dsv4_link,dsv4_no_link>)
