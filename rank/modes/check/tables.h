/* Shows people what a check has found. */
#ifndef DSV4_RANK_MODES_CHECK_TABLES_H
#define DSV4_RANK_MODES_CHECK_TABLES_H

#include "rank/modes/check/diagnosis.h"

/* On stdout. `model` names the one whose logits were compared. The caller flushes. */
dsv4_status dsv4_print_findings(const dsv4_findings *findings, const char *model,
                                const json_t *problems, dsv4_error *err);

#endif
