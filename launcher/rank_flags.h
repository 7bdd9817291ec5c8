/* What the launcher knows of the ranks' flags, which it passes on. */
#ifndef DSV4_LAUNCHER_RANK_FLAGS_H
#define DSV4_LAUNCHER_RANK_FLAGS_H

#include <stdbool.h>

/* Bits, since some flags play several parts. */
typedef enum {
    DSV4_FLAG_FREE_TEXT = 1 << 0, /* its value may look like a flag */
    DSV4_FLAG_PROMPT_FILE = 1 << 1,
    DSV4_FLAG_BENCH_TEST = 1 << 2,
    DSV4_FLAG_SINGLE_RUN = 1 << 3, /* it makes no sense in a sweep */
    DSV4_FLAG_MODEL = 1 << 4,
    DSV4_FLAG_SYNTHETIC = 1 << 5,
    DSV4_FLAG_LAYERS = 1 << 6,
    DSV4_FLAG_SPLIT = 1 << 7,
    DSV4_FLAG_BACKEND = 1 << 8,
    DSV4_FLAG_INPUT = 1 << 9,
    DSV4_FLAG_OUTPUT = 1 << 10,
    DSV4_FLAG_H5 = 1 << 11,
    DSV4_FLAG_SHARD = 1 << 12,
    DSV4_FLAG_DEADLINE = 1 << 13,
    DSV4_FLAG_HOST = 1 << 14,
    DSV4_FLAG_HELP = 1 << 15,
    DSV4_FLAG_SHARDS = 1 << 16,
    DSV4_FLAG_REPLICAS = 1 << 17,
    DSV4_FLAG_PARALLEL = 1 << 18,
} dsv4_flag_role;

/* Whether `word`, alone or as FLAG=VALUE, is a flag with one of the roles. */
bool dsv4_flag_is(unsigned roles, const char *word);

/* Whether the next word is this flag's free text. */
bool dsv4_takes_text(const char *word);

#endif
