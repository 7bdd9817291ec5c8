add_library(dsv4_predict STATIC cluster.c cost.c launches.c prediction.c speeds.c)
target_link_libraries(dsv4_predict PUBLIC dsv4_layout)
