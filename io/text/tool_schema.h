/* A tool as DeepSeek's API shows it to the model. */
#ifndef DSV4_IO_TEXT_TOOL_SCHEMA_H
#define DSV4_IO_TEXT_TOOL_SCHEMA_H

#include <jansson.h>

/* The name, description and parameters of a tool's "function", in that order. With "strict", the
 * parameters keep only the keywords of strict mode, in a fixed order. The caller releases the
 * result, which is NULL without memory. */
json_t *dsv4_tool_schema(const json_t *function);

#endif
