add_library(dsv4_base STATIC buffer.c error.c log.c options.c)
target_link_libraries(dsv4_base PUBLIC m)
