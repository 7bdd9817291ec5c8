/* Room on a disk, which is written in any order, and given back in the order in which it was taken.
 * It has two nameless files. One is emptied while the other fills, so they do not grow for ever. */
#ifndef DSV4_IO_STORE_SCRATCH_QUEUE_H
#define DSV4_IO_STORE_SCRATCH_QUEUE_H

#include <stdint.h>

#include "io/file.h"

/* Zero-initialised, it can be closed. */
typedef struct {
    const char *beside;
    struct {
        int descriptor;
        uint64_t size, users;
    } files[2];
    size_t open_count, filling;
} dsv4_scratch_queue;

typedef struct {
    size_t file;
    uint64_t start;
} dsv4_scratch_room;

/* The files lie in the folder of the path `beside`, which is borrowed. The caller closes `out`
 * whether or not this succeeds. */
dsv4_status dsv4_scratch_queue_open(const char *beside, dsv4_scratch_queue *out, dsv4_error *err);
void dsv4_scratch_queue_close(dsv4_scratch_queue *queue);

dsv4_scratch_room dsv4_scratch_take(dsv4_scratch_queue *queue, uint64_t bytes);
dsv4_status dsv4_scratch_give_back(dsv4_scratch_queue *queue, dsv4_scratch_room room,
                                   dsv4_error *err);

dsv4_status dsv4_scratch_write(const dsv4_scratch_queue *queue, dsv4_scratch_room room,
                               uint64_t offset, const void *bytes, size_t size, dsv4_error *err);
dsv4_status dsv4_scratch_read(const dsv4_scratch_queue *queue, dsv4_scratch_room room,
                              uint64_t offset, void *bytes, size_t size, dsv4_error *err);

#endif
