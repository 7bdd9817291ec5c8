# Open MPI loads libevent_core, and -levent would add a second copy of it.
find_path(LIBEVENT_INCLUDE_DIR event2/http.h REQUIRED)
foreach(part core extra openssl)
  find_library(LIBEVENT_${part} event_${part} REQUIRED)
endforeach()

add_library(dsv4_http STATIC address.c client.c keys.c peer.c server.c tls.c)
target_include_directories(dsv4_http SYSTEM PUBLIC ${LIBEVENT_INCLUDE_DIR})
target_link_libraries(dsv4_http PUBLIC dsv4_files ${LIBEVENT_openssl} ${LIBEVENT_extra}
                      ${LIBEVENT_core} PRIVATE OpenSSL::SSL)
