add_library(dsv4_text STATIC
  added_tokens.c api_messages.c block_reader.c bpe.c call_arguments.c chat.c conversation.c
  conversation_options.c detokenizer.c dialect.c dialect_choice.c effort.c encoder.c fold.c json_fields.c namespaces.c
  prompt.c prompt_flags.c python_json.c python_json_print.c reply_parser.c split.c tags.c
  token_classes.c tokenizer.c tokenizer_gguf.c tokenizer_json.c tokens.c tool_calls.c tool_schema.c
  unicode.c)
target_link_libraries(dsv4_text PUBLIC dsv4_files)
