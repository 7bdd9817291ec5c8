/* Digests of weight files that are too large to be read whole. */
#ifndef DSV4_IO_WEIGHTS_WEIGHT_DIGESTS_H
#define DSV4_IO_WEIGHTS_WEIGHT_DIGESTS_H

#include "base/sha256.h"
#include "io/weights/tensors.h"

/* The spacing at which samples of all the files come to `most_bytes`; 1 takes every byte. */
uint64_t dsv4_sample_spacing(const dsv4_tensors *set, size_t most_bytes);

/* Adds the file's size, its header, and the first 64 KiB of every `spacing` times as many. A
 * `spacing` of 0 takes no data. */
dsv4_status dsv4_hash_file_samples(const dsv4_weight_file *file, uint64_t spacing,
                                   dsv4_sha256 *hash, dsv4_error *err);

/* Adds every tensor of the file: a vector, or a matrix of up to 64 KiB, whole; of a larger matrix
 * the first, middle and last 4 KiB. A stack of experts counts as so many matrices. It keeps many
 * reads in flight, on threads of its own, since a network file system's cost is its latency. */
dsv4_status dsv4_hash_file_tensors(const dsv4_tensors *set, const dsv4_weight_file *file,
                                   dsv4_sha256 *hash, dsv4_error *err);

enum { DSV4_TAG_DIGITS = 8, DSV4_MOST_TAGGED_FILES = 512 };

/* The start of each file's digest, in the set's order. It decides nothing, and serves to name the
 * file in which two models differ. */
typedef struct {
    const dsv4_tensors *set; /* borrowed */
    char hex[DSV4_MOST_TAGGED_FILES * DSV4_TAG_DIGITS + 1];
} dsv4_file_tags;

/* Appends to `err` which file differs from those of the `earlier` tags, if that can be told.
 * `earlier` may be NULL. */
void dsv4_name_changed_file(const dsv4_file_tags *now, const char *earlier, dsv4_error *err);

/* Tells models apart, wherever their files lie. */
typedef struct {
    char hex[65];
    char v1_hex[65]; /* what format version 1 recorded: it has the samples, but not the tensors */
    dsv4_file_tags files;
} dsv4_fingerprint;

#endif
