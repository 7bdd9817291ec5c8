add_executable(dsv4 main.c tokenize.c)
target_link_libraries(dsv4 PRIVATE dsv4_text)
