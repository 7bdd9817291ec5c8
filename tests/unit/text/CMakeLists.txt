foreach(name bpe detokenizer pieces prompt reply_parser)
  dsv4_unit_test(${name} dsv4_text)
endforeach()
dsv4_unit_test(token_classes dsv4_text dsv4_scratch)
