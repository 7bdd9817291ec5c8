add_library(dsv4_constrain STATIC
  constraint.c grammar.c grammar_cache.c masker.c matcher.c token_tries.c
  compile/automaton.c compile/char_set.c compile/clause.c compile/compiler.c compile/conjunction.c compile/formats.c
  compile/keys.c compile/negation.c compile/nodes.c compile/numbers.c compile/pattern.c
  compile/references.c compile/regex.c compile/schema.c compile/values.c
  compile/writer.c
  match/cursor.c match/levels.c match/scalar.c match/syntax.c match/text.c)
target_link_libraries(dsv4_constrain PUBLIC dsv4_text Threads::Threads)
