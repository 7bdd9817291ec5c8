/* One GGUF file: its keys and its list of tensors. Nothing in a header is trusted: once a file is
 * open, every value lies inside it, and time and memory have been linear in the header's bytes. */
#ifndef DSV4_IO_WEIGHTS_GGUF_H
#define DSV4_IO_WEIGHTS_GGUF_H

#include "io/weights/tensors.h"

typedef struct {
    const char *data; /* not NUL-terminated */
    size_t size;
} dsv4_gguf_text;

/* For a "%.*s" in a message. */
#define DSV4_GGUF_SHOWN(text) (int)((text).size < 80 ? (text).size : 80), (text).data

/* The items of a key that are still to be read. A scalar is one item; an absent key has none. */
typedef struct {
    uint32_t type; /* of each item */
    size_t count;
    const uint8_t *at, *end; /* NULL if the key is absent */
} dsv4_gguf_value;

typedef struct {
    dsv4_gguf_text name;
    dsv4_gguf_value value;
} dsv4_gguf_key;

/* Texts and values point into a mapping of the header, and end with it. */
typedef struct {
    dsv4_weight_file *file;
    dsv4_gguf_key *keys; /* sorted by name */
    size_t key_count, tensor_count;
    const uint8_t *map, *tensor_list;
    size_t map_bytes;
} dsv4_gguf;

/* Whether `path` can be read, and starts as a GGUF file does. */
bool dsv4_gguf_has_magic(const char *path);

/* Adds the file to `set`, which must outlive `out`, and reads its keys. The caller closes `out`
 * whether or not this succeeds. */
dsv4_status dsv4_gguf_open(dsv4_tensors *set, const char *path, dsv4_gguf *out, dsv4_error *err);
void dsv4_gguf_close(dsv4_gguf *gguf);

/* Shapes are turned to slowest first. A type that dsv4 lacks becomes DSV4_OTHER_DTYPE, so that
 * only a model that needs the tensor is refused. */
dsv4_status dsv4_gguf_add_tensors(const dsv4_gguf *gguf, dsv4_tensors *set, dsv4_error *err);

dsv4_gguf_value dsv4_gguf_find(const dsv4_gguf *gguf, const char *key);

/* Each takes the next item, and is false if there is none or it is of another kind. Writers differ
 * on width and sign, so a number is any integer, real or boolean; above 2^53 it is rounded. */
bool dsv4_gguf_next_number(dsv4_gguf_value *value, double *out);
bool dsv4_gguf_next_unsigned(dsv4_gguf_value *value, uint64_t *out); /* exact; no real will do */
bool dsv4_gguf_next_text(dsv4_gguf_value *value, dsv4_gguf_text *out);

/* A key's one string, or an empty text if it is anything else. */
dsv4_gguf_text dsv4_gguf_find_text(const dsv4_gguf *gguf, const char *key);
bool dsv4_gguf_text_is(dsv4_gguf_text text, const char *wanted);

/* A key's one whole number below 2^32. An absent key leaves *out as it is. */
dsv4_status dsv4_gguf_find_count(const dsv4_gguf *gguf, const char *key, size_t *out,
                                 dsv4_error *err);

#endif
