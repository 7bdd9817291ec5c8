add_subdirectory(constrain)

add_library(dsv4_sample STATIC
  budget.c candidates.c constrained.c draw.c filters.c heap.c logprobs.c mirostat.c rating.c repetition.c reply.c
  sampler.c seed.c serialized_reply.c top_p.c)
target_link_libraries(dsv4_sample PUBLIC dsv4_constrain dsv4_kernels)
