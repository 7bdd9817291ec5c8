/* From the speculation flags to a source of drafts. Rank 0's flags hold. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_SPECULATION_H
#define DSV4_RANK_ENGINE_EXECUTOR_SPECULATION_H

#include "io/text/tokens.h"
#include "rank/engine/executor/executor.h"
#include "rank/engine/lookup.h"

typedef struct {
    int type;
    int64_t least, most; /* negative: the default */
    const char *model, *script;
} dsv4_speculation_flags;

extern const dsv4_speculation_flags dsv4_default_speculation_flags;
extern const dsv4_option dsv4_speculation_options[];

typedef enum {
    DSV4_NO_DRAFTS,
    DSV4_DRAFTS_BY_MODEL,
    DSV4_DRAFTS_BY_LOOKUP,
    DSV4_DRAFTS_BY_SCRIPT
} dsv4_draft_source;

/* Zero-initialise it. */
typedef struct {
    dsv4_executor *executor;
    dsv4_draft_source source; /* this and the rest: on rank 0 */
    dsv4_draft_length draft_length;
    size_t priced; /* how many sequences the draft-length controller's costs are for */
    dsv4_tokens script;
} dsv4_speculation;

/* Collective, between opening the executor and starting it. A round then has at most draft-length
 * controller.most drafts. Borrows the executor. The caller frees `out` whether or not this
 * succeeds. */
dsv4_status dsv4_speculation_open(const dsv4_speculation_flags *flags, dsv4_executor *executor,
                                  dsv4_speculation *out, dsv4_error *err);

/* ---- rank 0 ---- */

/* Once the executor has started, and so has settled whether a drafter fits. */
void dsv4_speculation_start(dsv4_speculation *speculation);

/* Tells the draft-length controller what drafts cost in a step of so many sequences. */
void dsv4_speculation_price(dsv4_speculation *speculation, size_t sequences);

/* Gives a reply what its drafts need. `lookup` then lives as long as the reply. */
dsv4_status dsv4_speculation_prepare(const dsv4_speculation *speculation, dsv4_reply *reply,
                                     dsv4_lookup *lookup, dsv4_error *err);

typedef struct {
    const dsv4_reply *reply;
    dsv4_lookup *lookup;
    size_t slot;
    const dsv4_round_result *outcome; /* of its last round, or NULL */
} dsv4_draft_subject;

/* Guesses up to *count tokens after the reply's last, and sets *count. */
dsv4_status dsv4_speculation_draft(dsv4_speculation *speculation, dsv4_draft_subject subject,
                                   int32_t *drafts, size_t *count, dsv4_error *err);

void dsv4_speculation_free(dsv4_speculation *speculation);

#endif
