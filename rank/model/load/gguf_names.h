/* What GGUF files call the tensors of DeepSeek's releases. */
#ifndef DSV4_RANK_MODEL_LOAD_GGUF_NAMES_H
#define DSV4_RANK_MODEL_LOAD_GGUF_NAMES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char spellings[3][64]; /* llama.cpp's first, then other writers'; the rest are empty */
    bool stacked;          /* the tensor holds all of a layer's routed experts */
    size_t expert;         /* and this one is meant */
} dsv4_gguf_name;

/* How a drafter's file names the block that DeepSeek calls "mtp.0.". */
typedef struct {
    const char *prefix;
    size_t first;
} dsv4_gguf_blocks;

/* False if GGUF has no such tensor. */
bool dsv4_gguf_name_for(const char *released, dsv4_gguf_blocks drafter, dsv4_gguf_name *out);

#endif
