/* The GGUF files of a repository: each quantization at its root or in a folder of its own, and at
 * the root perhaps drafters, a vision tower and an importance matrix. */
#ifndef DSV4_IO_WEIGHTS_GGUF_FOLDER_H
#define DSV4_IO_WEIGHTS_GGUF_FOLDER_H

#include "io/file.h"

/* A name is enough, so that a file that only ought to be GGUF gets GGUF's errors. */
bool dsv4_has_gguf_name(const char *path);
bool dsv4_is_raw_slice(const char *path);

/* The first file of the folder's model; empty if it has no GGUF file. Refuses several models.
 * With `descends`, they may lie one folder below. */
dsv4_status dsv4_find_gguf_model(const char *folder, bool descends, dsv4_path *out,
                                 dsv4_error *err);

/* DSpark before MTP, and the smallest of those. Empty if `folder` is none, or has none. */
void dsv4_find_gguf_drafter(const char *folder, dsv4_path *out);

#endif
