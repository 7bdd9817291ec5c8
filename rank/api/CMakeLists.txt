add_library(dsv4_api STATIC
  admission.c admission_share.c biases.c breakers.c chain.c completion.c driver.c parsed_reply.c
  record.c repeats.c sampling_flags.c stop_strings.c transcript.c openai/deltas.c openai/fields.c
  openai/logprobs_json.c openai/message_json.c openai/misspelling.c openai/response.c
  openai/response_writer.c)
target_link_libraries(dsv4_api PUBLIC dsv4_executor)
