add_library(dsv4_files STATIC file.c model_path.c)
target_link_libraries(dsv4_files PUBLIC dsv4_base PkgConfig::JANSSON)

add_subdirectory(text)
