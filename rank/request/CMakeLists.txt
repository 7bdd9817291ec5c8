add_library(dsv4_request STATIC
  admission.c admission_share.c biases.c breakers.c chain.c completion.c deltas.c driver.c
  logprobs_json.c parsed_reply.c record.c response.c sampling_flags.c transcript.c)
target_sources(dsv4_request PRIVATE fields.c misspelling.c repeats.c)
target_link_libraries(dsv4_request PUBLIC dsv4_job dsv4_text)
