add_library(dsv4_api STATIC
  admission.c api.c biases.c breakers.c chain.c events.c items.c parsed_reply.c record.c repeats.c
  request.c sampling_flags.c schema_flags.c stop_strings.c transcript.c translation.c
  anthropic/messages.c anthropic/request.c
  openai/answer.c openai/body.c openai/chat.c openai/completions.c openai/fields.c openai/format.c
  openai/logprobs_json.c openai/message_json.c openai/misspelling.c
  responses/input.c responses/patch_tool.c responses/request.c responses/responses.c
  responses/store.c responses/tools.c vllm/tokenizer.c)
target_link_libraries(dsv4_api PUBLIC dsv4_engine)
