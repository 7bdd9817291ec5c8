add_executable(dsv4
  conformity.c flags.c main.c model_tokenizer.c parse.c programs.c rank_flags.c submit.c tokenize.c
  words.c chat/command.c chat/lines.c chat/own_server.c chat/turn.c
  plan/advice.c plan/cluster.c plan/devices.c plan/command.c plan/expert_type.c plan/fit.c plan/measured_cluster.c
  plan/model.c plan/prediction.c plan/report.c plan/speed.c plan/speed_report.c
  run/command.c run/flags.c run/hardware.c run/hosts.c run/job_log.c run/keeper.c run/launch.c
  run/node.c run/relay.c run/slurm.c run/srun_plugin.c run/starter.c run/supervise.c run/survey.c
  sweep/command.c sweep/flags.c sweep/results.c)
target_link_libraries(dsv4 PRIVATE dsv4_batch_flags dsv4_api dsv4_no_gpu dsv4_placement
                      dsv4_http dsv4_process_manager dsv4_report PkgConfig::HWLOC PkgConfig::LIBEDIT
                      ${CMAKE_DL_LIBS})

add_subdirectory(report)
