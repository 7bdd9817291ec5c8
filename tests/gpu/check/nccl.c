/* NCCL between two stages, and between two shards, must give the bits of one rank. */
#include <dlfcn.h>

#include "tests/gpu/check/check.h"

/* PyTorch's wheel brings one. */
#define FIND_IN_PYTHON \
    "python3 -c 'import nvidia.nccl as n; print(list(n.__path__)[0] + \"/lib/libnccl.so.2\")'"

static bool find_library(checker *c)
{
    if (c->flags.emulator || getenv("DSV4_NCCL_LIBRARY"))
        return true;
    void *library = dlopen("libnccl.so.2", RTLD_LAZY);
    if (library) {
        dlclose(library);
        return true;
    }
    job *found = job_run(&c->pool, FIND_IN_PYTHON);
    found->out.data[strcspn(found->out.data, "\n")] = '\0';
    return found->status == 0 ? setenv("DSV4_NCCL_LIBRARY", found->out.data, 1) == 0
                              : found->cut_short;
}

void check_nccl(checker *c)
{
    if (!find_library(c)) {
        SKIP(c, "there is no libnccl.so.2; DSV4_NCCL_LIBRARY can name one");
        return;
    }
    const bool small = c->flags.emulator, one_card = number_at(c->card, "count") < 2;
    write_random_tokens(c, "crossing", small ? 20 : 200);
    /* In float32, since rounding to BF16 could hide a damaged bit. */
    char score[160];
    snprintf(score, sizeof score,
             RANK "score" CUDA
                  "--synthetic %s --layers 2 --experts 8 --tokens crossing --json --precision f32",
             small ? "v4-mini" : "v4-flash");
    job *wanted = job_start(&c->pool, "mpirun -np 1 %s", score);
    succeeds(c, wanted, "one rank");

    /* NCCL refuses two ranks on one card unless it takes them to be on two hosts. One job runs at
     * a time, since its waiting kernels hold a shared card. */
    const struct {
        const char *name;
        int chunk, shards;
    } runs[] = {{"large messages", small ? 16 : 96, 1},
                {"many small messages", small ? 1 : 9, 1},
                {"gathers in graphs", small ? 4 : 40, 2}};
    for (size_t i = 0; i < DSV4_COUNT(runs); i++) {
        char rank[224];
        snprintf(rank, sizeof rank, "%s --transport nccl --timeout %d -ub %d -tp %d", score,
                 small ? 10 : 30, runs[i].chunk, runs[i].shards);
        job *j = one_card ? job_start(&c->pool,
                                      "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 mpirun -np 1 env "
                                      "NCCL_HOSTID=a %s : -np 1 env NCCL_HOSTID=b %s",
                                      rank, rank)
                          : job_start(&c->pool, "NCCL_SOCKET_IFNAME=lo mpirun -np 2 %s", rank);
        expect_same(c, j, wanted, runs[i].name);
    }
    summarise(c, "%s gives the bits of one rank, %s", small ? "the stand-in" : "NCCL",
              one_card ? "on one card over loopback sockets" : "between two cards");
}
