/* From the speculation flags to a source of drafts. Rank 0's flags hold. */
#ifndef DSV4_RANK_MODES_SPECULATION_H
#define DSV4_RANK_MODES_SPECULATION_H

#include "io/text/tokens.h"
#include "rank/decode/lookup.h"
#include "rank/job/engine.h"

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
    dsv4_engine *engine;
    const dsv4_reply *reply;
    dsv4_draft_source source; /* this and the rest: on rank 0 */
    dsv4_pacer pacer;
    dsv4_lookup lookup;
    dsv4_tokens script;
} dsv4_speculation;

/* Collective, between opening the engine and starting it. Widens the limits for a round. */
dsv4_status dsv4_speculation_open(const dsv4_speculation_flags *flags, dsv4_engine *engine,
                                  const dsv4_reply *reply, dsv4_limits *limits,
                                  dsv4_speculation *out, dsv4_error *err);

/* On rank 0, once the engine has started, and so has settled whether a drafter fits. */
void dsv4_speculation_start(dsv4_speculation *speculation);

/* The decode loop's hook. */
dsv4_status dsv4_speculation_draft(dsv4_speculation *speculation, int32_t *drafts, size_t *count,
                                   dsv4_error *err);

void dsv4_speculation_free(dsv4_speculation *speculation);

#endif
