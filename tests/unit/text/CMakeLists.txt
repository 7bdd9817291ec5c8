foreach(name bpe detokenizer pieces prompt tool_calls)
  dsv4_unit_test(${name} dsv4_text)
endforeach()
