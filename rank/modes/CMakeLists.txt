add_subdirectory(measure)

# What `dsv4 submit` checks too, without MPI.
add_library(dsv4_batch_flags STATIC batch/deadline.c batch/paths.c batch/shard.c)
target_link_libraries(dsv4_batch_flags PUBLIC dsv4_files)

add_library(dsv4_mode_parts STATIC
  command_line.c input.c many.c mode.c one_sequence.c batch/activations.c batch/preambles.c
  batch/batch.c batch/envelope.c batch/input.c
  batch/manifest.c batch/output.c batch/progress.c batch/resume.c batch/run.c batch/store.c
  bench/bench.c bench/details.c bench/latency.c bench/limit.c bench/model_summary.c
  bench/profile_table.c bench/record.c bench/report.c bench/results.c bench/runner.c bench/suite.c
  bench/time_split.c bench/trace.c bench/workload.c check/check.c check/diagnosis.c
  check/examination.c check/logits.c check/tables.c generate/generate.c generate/printer.c
  generate/prompt_cache.c score/score.c serve/access.c serve/body.c serve/calls.c serve/errors.c
  serve/frontend.c serve/loop.c serve/metrics.c serve/queue.c serve/serve.c serve/state_folder.c
  serve/workers.c)
target_link_libraries(dsv4_mode_parts PUBLIC dsv4_api dsv4_batch_flags dsv4_http dsv4_measure
                      PRIVATE Threads::Threads)

add_library(dsv4_modes OBJECT ../main.c)
target_link_libraries(dsv4_modes PUBLIC dsv4_mode_parts)
