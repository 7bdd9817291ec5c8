add_library(dsv4_engine STATIC
  draft_length.c drafting.c engine.c forced_drafts.c lookup.c readouts.c replicas.c saved_state.c
  scheduler/capacity.c scheduler/checkpoints.c scheduler/fair_share.c scheduler/feed.c scheduler/prefix_cache.c
  scheduler/ratings.c scheduler/run_queue.c scheduler/scheduler.c scheduler/slots.c)
target_link_libraries(dsv4_engine PUBLIC dsv4_sample dsv4_hdf5 dsv4_model dsv4_text)

add_library(dsv4_placement STATIC
  placement/fitting.c placement/flags.c placement/grid.c placement/layout.c placement/split.c
  predict/cost.c predict/launches.c predict/speeds.c)
target_link_libraries(dsv4_placement PUBLIC dsv4_model)

add_library(dsv4_executor STATIC
  executor/binding.c executor/control.c executor/executor.c executor/identity.c
  executor/kv_transfer.c executor/load_watch.c executor/machine.c executor/messages.c
  executor/pipeline.c executor/round_costs.c executor/sampling_worker.c
  executor/shard_drafts.c executor/shard_exchange.c executor/sites.c
  executor/speculation.c executor/stage_reports.c executor/timeline.c executor/transport.c)
target_link_libraries(dsv4_executor PUBLIC dsv4_comm dsv4_engine dsv4_placement
                      PRIVATE PkgConfig::HWLOC Threads::Threads)
