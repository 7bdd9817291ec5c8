add_executable(dsv4 main.c tokenize.c)
target_link_libraries(dsv4 PRIVATE dsv4_text)

target_sources(dsv4 PRIVATE plan.c plan_cluster.c plan_fit.c plan_model.c plan_report.c)
target_link_libraries(dsv4 PRIVATE dsv4_decode dsv4_layout dsv4_no_gpu)
