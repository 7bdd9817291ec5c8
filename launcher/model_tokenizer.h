/* The tokenizer that -m names, for the commands that need no weights. */
#ifndef DSV4_LAUNCHER_MODEL_TOKENIZER_H
#define DSV4_LAUNCHER_MODEL_TOKENIZER_H

#include "base/options.h"
#include "io/file.h"
#include "io/text/tokenizer.h"

typedef struct {
    const char *model;
    bool help;
} dsv4_tokenizer_flags;

extern const dsv4_option dsv4_tokenizer_options[]; /* -m and --help */

/* `given` is NULL for the toy model. *model is its folder or GGUF file. The caller frees *out. With
 * `out` NULL, the model is only found. */
dsv4_status dsv4_load_model_tokenizer(const char *given, dsv4_path *model, dsv4_tokenizer **out,
                                      dsv4_error *err);

#endif
