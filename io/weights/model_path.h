/* What the user means by -m. */
#ifndef DSV4_IO_WEIGHTS_MODEL_PATH_H
#define DSV4_IO_WEIGHTS_MODEL_PATH_H

#include "io/file.h"

typedef enum { DSV4_FORMAT_SAFETENSORS, DSV4_FORMAT_GGUF } dsv4_model_format;

/* `given` if it exists, or else what it names in Hugging Face's cache. */
dsv4_status dsv4_locate_model(const char *given, dsv4_path *path, dsv4_error *err);

/* Locates `given`. From that it finds a checkpoint's folder, from the folder itself or any file in
 * it; or a GGUF model's first file, from any of its parts or from a folder that holds no other
 * model. NULL asks for the built-in toy model. */
dsv4_status dsv4_find_model(const char *given, dsv4_path *path, dsv4_model_format *format,
                            dsv4_error *err);

#endif
