# Without MPI, for `dsv4 parse`.
add_library(dsv4_parsed_reply STATIC message_json.c parsed_reply.c transcript.c)
target_link_libraries(dsv4_parsed_reply PUBLIC dsv4_decode dsv4_text)

add_library(dsv4_request STATIC
  admission.c admission_share.c biases.c breakers.c chain.c completion.c deltas.c driver.c
  fields.c logprobs_json.c misspelling.c record.c repeats.c response.c response_writer.c
  sampling_flags.c)
target_link_libraries(dsv4_request PUBLIC dsv4_job dsv4_parsed_reply dsv4_text)
