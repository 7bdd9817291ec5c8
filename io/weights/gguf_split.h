/* A GGUF model: one file, or parts named NAME-00001-of-00005.gguf and so on. Each part is a whole
 * GGUF file with some of the tensors, and the first has the model's keys. */
#ifndef DSV4_IO_WEIGHTS_GGUF_SPLIT_H
#define DSV4_IO_WEIGHTS_GGUF_SPLIT_H

#include "io/weights/gguf.h"

/* Changes the name of any part into that of the first. Other names stay as they are. */
void dsv4_gguf_name_first_part(char *path);

/* Adds the tensors of `first` and of the parts that follow it, which must all be there. After a
 * failure `set` may only be freed. */
dsv4_status dsv4_gguf_add_model(const dsv4_gguf *first, dsv4_tensors *set, dsv4_error *err);

#endif
