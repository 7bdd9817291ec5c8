add_library(dsv4_base STATIC arena.c buffer.c dtype.c error.c log.c maths.c options.c sha256.c)
target_link_libraries(dsv4_base PUBLIC m PRIVATE OpenSSL::Crypto)
