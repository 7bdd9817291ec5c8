/* The arguments of a call that a conversation holds, as the parameters to show the model. */
#ifndef DSV4_IO_TEXT_CALL_ARGUMENTS_H
#define DSV4_IO_TEXT_CALL_ARGUMENTS_H

#include <jansson.h>

#include "io/text/dialect.h"

/* `given` may be NULL. What is no object becomes one parameter, "arguments", so that a model's slip
 * can be shown to it; only the encoder's input may be refused. The caller releases *out, an object,
 * which is NULL on failure. */
dsv4_status dsv4_read_call_arguments(json_t *given, const dsv4_dialect *dialect, bool is_api,
                                     json_t **out, dsv4_error *err);

#endif
