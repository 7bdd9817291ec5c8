/* The safetensors format, and Hugging Face's way of sharding it. The caller frees `set`, which
 * after a failure holds only some of the tensors. */
#ifndef DSV4_IO_WEIGHTS_SAFETENSORS_H
#define DSV4_IO_WEIGHTS_SAFETENSORS_H

#include "io/weights/tensors.h"

/* Adds one file's tensors. */
dsv4_status dsv4_safetensors_add(dsv4_tensors *set, const char *path, dsv4_error *err);

/* Adds the shards that a folder's model.safetensors.index.json names, or its model.safetensors. */
dsv4_status dsv4_safetensors_add_folder(dsv4_tensors *set, const char *folder, dsv4_error *err);

/* The size of those tensors, from the headers if all can be read, or else as the index states it.
 * 0 if neither tells. */
uint64_t dsv4_safetensors_folder_bytes(const char *folder);

#endif
