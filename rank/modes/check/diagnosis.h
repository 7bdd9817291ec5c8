/* From what a check has found to what is wrong, and the remedy. A pure function. */
#ifndef DSV4_RANK_MODES_CHECK_DIAGNOSIS_H
#define DSV4_RANK_MODES_CHECK_DIAGNOSIS_H

#include "rank/modes/check/examination.h"
#include "rank/modes/measure/inventory.h"

#define DSV4_MIXED_BUILDS_REMEDY \
    "give every node the same dsv4-rank, and load the same modules there"

typedef struct {
    size_t ranks;
    const dsv4_rank_facts *facts;         /* [ranks] */
    const dsv4_examination *examinations; /* [ranks]; rank 0 has run alone */
    dsv4_digest logits;                   /* of the whole job */
} dsv4_findings;

typedef enum { DSV4_LOGITS_SAME, DSV4_LOGITS_DIFFER, DSV4_LOGITS_INCOMPARABLE } dsv4_verdict;

/* Of the job's logits against rank 0's own. */
dsv4_verdict dsv4_judge_logits(const dsv4_findings *findings);

/* An array with at most one object of each `kind`, which also has `ranks`, a `message` about the
 * first of those, and a `remedy`. The caller releases it. NULL means that memory ran out. */
json_t *dsv4_diagnose(const dsv4_findings *findings);

#endif
