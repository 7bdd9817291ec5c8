/* Codex's custom tool apply_patch, as the function that the models know it by. */
#ifndef DSV4_RANK_API_RESPONSES_PATCH_TOOL_H
#define DSV4_RANK_API_RESPONSES_PATCH_TOOL_H

#include "io/text/dialect.h"

/* The caller releases it. NULL without memory. */
json_t *dsv4_patch_tool(const dsv4_dialect *dialect);

#endif
