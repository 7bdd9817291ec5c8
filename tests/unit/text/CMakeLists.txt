foreach(name bpe detokenizer pieces prompt)
  dsv4_unit_test(${name} dsv4_text)
endforeach()
