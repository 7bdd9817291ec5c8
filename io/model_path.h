/* What the user means by -m. */
#ifndef DSV4_IO_MODEL_PATH_H
#define DSV4_IO_MODEL_PATH_H

#include "io/file.h"

/* Finds a checkpoint's folder from the folder itself or from any file in it.
 * NULL asks for the built-in toy model, which lies beside the running program. */
dsv4_status dsv4_find_model(const char *given, dsv4_path *folder, dsv4_error *err);

#endif
