/* What all parts of a compilation share: its memory, its budget of work, and its way out.
 *
 * All memory is released at once, so a failure jumps straight out of dsv4_compiler_run, and no
 * function in this folder returns a status or a NULL for lack of memory. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_COMPILER_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_COMPILER_H

#include <jansson.h>
#include <setjmp.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    struct dsv4_map_entry *entries;
    size_t count, capacity;
} dsv4_map; /* from bytes to a pointer; zero-initialise it */

/* A keyword of a schema, for messages. */
typedef struct {
    const json_t *schema;
    const char *keyword;
} dsv4_place;

/* Set the first three, and zero the rest. */
typedef struct {
    const json_t *root; /* the schema, or NULL */
    size_t work_left;
    bool is_lenient; /* what cannot be enforced is passed over */

    dsv4_place busy_with; /* blamed if the work runs out */
    /* What has been made once, by what it was made from. */
    dsv4_map schemas, targets, nodes, values, value_sets, patterns[2][2], categories, products,
        tables, hopeless_patterns;
    bool is_pruning;       /* a clause, by a proof that may itself make clauses */
    bool ignores_siblings; /* of $ref, as drafts 4 to 7 do */

    dsv4_arena arena;
    char *spare;
    size_t spare_bytes;
    uint64_t hash_key;
    jmp_buf exit;
    dsv4_status status;
    dsv4_error *err;
} dsv4_compiler;

/* A unit of work takes a few nanoseconds, or 4 bytes of memory. */
enum { DSV4_MAX_WORK = 100 * 1000 * 1000 };

/* Calls `run`, and then frees the compiler's memory. */
dsv4_status dsv4_compiler_run(dsv4_compiler *c, void (*run)(dsv4_compiler *, void *), void *context,
                              dsv4_error *err);

_Noreturn void dsv4_compiler_refuse(dsv4_compiler *c, const char *format, ...) DSV4_PRINTF(2);
_Noreturn void dsv4_compiler_lacks_memory(dsv4_compiler *c);

/* Calls `run` with a quarter of the work that is left. False if that was refused. */
bool dsv4_compiler_attempt(dsv4_compiler *c, void (*run)(dsv4_compiler *, void *), void *context);

/* For a limit that has been passed, which `what` names. */
_Noreturn void dsv4_too_complex(dsv4_compiler *c, const char *what);

/* Refuses the keyword, or returns if the compiler is lenient. */
void dsv4_cannot_enforce(dsv4_compiler *c, dsv4_place place, const char *format, ...)
    DSV4_PRINTF(3);

/* Such as "#/properties/name". */
const char *dsv4_pointer_to(dsv4_compiler *c, const json_t *schema);

static inline void dsv4_spend(dsv4_compiler *c, size_t work)
{
    if (work > c->work_left)
        dsv4_too_complex(c, "the work of compiling");
    c->work_left -= work;
}

void *dsv4_take(dsv4_compiler *c, size_t count, size_t item_bytes);     /* zeroed */
void *dsv4_take_copy(dsv4_compiler *c, const void *bytes, size_t size); /* with a NUL after it */
char *dsv4_take_text(dsv4_compiler *c, const char *format, ...) DSV4_PRINTF(2);

/* Where the key's value is kept, which is NULL at first. The place never moves. */
void **dsv4_map_at(dsv4_compiler *c, dsv4_map *map, const void *key, size_t size);

/* Numbers the keys from 0, in the order in which they first come. */
size_t dsv4_map_index(dsv4_compiler *c, dsv4_map *map, const void *key, size_t size);

#define DSV4_VECTOR(type)       \
    struct {                    \
        type *at;               \
        size_t count, capacity; \
    }

/* The item is computed first, so it may itself add to the vector. */
#define DSV4_PUSH(c, vector, ...)                                                         \
    do {                                                                                  \
        const __typeof__(*(vector).at) item_ = __VA_ARGS__;                               \
        if ((vector).count == (vector).capacity)                                          \
            (vector).at =                                                                 \
                dsv4_grow(c, (vector).at, &(vector).capacity, sizeof(__typeof__(item_))); \
        (vector).at[(vector).count++] = item_;                                            \
    } while (0)

void *dsv4_grow(dsv4_compiler *c, const void *items, size_t *capacity, size_t item_bytes);

/* qsort, which takes an empty array that is NULL too, and spends the work. */
void dsv4_sort(dsv4_compiler *c, void *items, size_t count, size_t item_bytes,
               int (*compare)(const void *, const void *));
int dsv4_compare_u32(const void *left, const void *right);

#endif
