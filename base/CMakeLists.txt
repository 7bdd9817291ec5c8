add_library(dsv4_base STATIC
  arena.c buffer.c dtype.c error.c flag_hints.c log.c log_once.c maths.c number_list.c options.c progress.c ranges.c
  controls.c output.c process.c sha256.c sizes.c table.c)
target_link_libraries(dsv4_base PUBLIC m Threads::Threads PRIVATE OpenSSL::Crypto)
# Before version 12, gcc does not vectorise at -O2.
set_source_files_properties(maths.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
