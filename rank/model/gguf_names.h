/* What GGUF files call the tensors of DeepSeek's releases. */
#ifndef DSV4_RANK_MODEL_GGUF_NAMES_H
#define DSV4_RANK_MODEL_GGUF_NAMES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char usual[64], early[64]; /* llama.cpp's name, and the one in early forks; often the same */
    bool stacked;              /* the tensor holds all of a layer's routed experts */
    size_t expert;             /* and this one is meant */
} dsv4_gguf_name;

/* False if GGUF has no such tensor. */
bool dsv4_gguf_name_for(const char *released, dsv4_gguf_name *out);

#endif
