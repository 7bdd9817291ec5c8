add_executable(dsv4 main.c tokenize.c)
target_link_libraries(dsv4 PRIVATE dsv4_text)

target_sources(dsv4 PRIVATE plan.c plan_cluster.c plan_fit.c plan_model.c plan_report.c)
target_link_libraries(dsv4 PRIVATE dsv4_decode dsv4_layout dsv4_no_gpu)

# Starting jobs: run, submit and node.
target_sources(dsv4 PRIVATE
  hardware.c hosts.c job_log.c keeper.c node.c programs.c run.c run_flags.c slurm.c starter.c
  submit.c supervise.c survey.c words.c)
target_link_libraries(dsv4 PRIVATE PkgConfig::HWLOC ${CMAKE_DL_LIBS})
foreach(script array batch generate)
  configure_file(../slurm/${script}.sbatch ${PROJECT_BINARY_DIR}/slurm/${script}.sbatch COPYONLY)
endforeach()
