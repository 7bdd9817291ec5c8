#include "rank/modes/measure/build.h"

#include <stdio.h>

#include "base/sha256.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif

/* Empty if the file cannot be read. */
static void digest_program(char *id, size_t capacity)
{
    FILE *file = fopen("/proc/self/exe", "re");
    if (!file)
        return;
    dsv4_sha256 hash = dsv4_sha256_start();
    char piece[1 << 16], hex[65];
    for (size_t got; (got = fread(piece, 1, sizeof piece, file)) > 0;)
        dsv4_sha256_add(&hash, piece, got);
    fclose(file);
    dsv4_digest digest;
    dsv4_error ignored;
    if (dsv4_sha256_finish(&hash, &digest, &ignored) != DSV4_OK)
        return;
    dsv4_digest_hex(&digest, hex);
    snprintf(id, capacity, "%.12s", hex);
}

dsv4_build dsv4_describe_build(const dsv4_comm *comm)
{
    dsv4_build build = {DSV4_VERSION, DSV4_COMMIT, .number = DSV4_COMMIT_COUNT};
    digest_program(build.id, sizeof build.id);
    snprintf(build.compiler, sizeof build.compiler, "%.63s", COMPILER);
    snprintf(build.mpi, sizeof build.mpi, "%s", dsv4_comm_library(comm));
    return build;
}
