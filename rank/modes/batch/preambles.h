/* Finds the starts that a batch's prompts share across distances that the scheduler does not see
 * over, such as the examples of each subject in a shuffled test. It works in a table of fixed size,
 * and what it finds only steers the prefix cache. */
#ifndef DSV4_RANK_MODES_BATCH_PREAMBLES_H
#define DSV4_RANK_MODES_BATCH_PREAMBLES_H

#include "io/text/tokens.h"

enum { DSV4_MAX_PREAMBLES = 128 };

typedef struct {
    uint64_t hash; /* of its tokens up to the last multiple of the stride */
    uint32_t length;
    uint32_t first, last; /* the requests that have it */
    uint64_t saving;      /* in tokens */
} dsv4_preamble;

/* Zero-initialise it. */
typedef struct {
    struct dsv4_start *table; /* until they are chosen */
    dsv4_preamble chosen[DSV4_MAX_PREAMBLES];
    size_t count;
} dsv4_preambles;

/* By rising index. `scope` keeps prompts apart. */
dsv4_status dsv4_preambles_add(dsv4_preambles *preambles, size_t index, const dsv4_tokens *prompt,
                               uint64_t scope, dsv4_error *err);

/* After the last, keeps those that save most. */
void dsv4_preambles_choose(dsv4_preambles *preambles);

/* Keeps so many at most. Returns the most of them that are needed at one time. */
size_t dsv4_preambles_limit(dsv4_preambles *preambles, size_t most);

/* The longest that the prompt has, or NULL. */
const dsv4_preamble *dsv4_preamble_of(const dsv4_preambles *preambles, const dsv4_tokens *prompt,
                                      uint64_t scope);

void dsv4_preambles_free(dsv4_preambles *preambles);

#endif
