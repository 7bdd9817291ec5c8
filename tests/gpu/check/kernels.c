/* The kernels alone: against `ref`, and under compute-sanitizer. */
#include "tests/gpu/check/check.h"

void check_kernels(checker *c)
{
    /* The longest come first. The emulator would take too long over the models. */
    static const char *const PARTS[] = {"v4-pro:products",
                                        "v4-pro:experts",
                                        "v41-flash:products",
                                        "v41-flash:experts",
                                        "v4-flash:products",
                                        "v4-flash:experts",
                                        "products",
                                        "experts",
                                        "v4-pro:rest",
                                        "v41-flash:rest",
                                        "v4-flash:rest",
                                        "selection",
                                        "attention",
                                        "caches",
                                        "streams",
                                        "embedding",
                                        "engram",
                                        "sublayers",
                                        "moves"};
    job *jobs[DSV4_COUNT(PARTS)] = {0};
    for (size_t i = 0; i < DSV4_COUNT(PARTS); i++)
        if (!c->flags.emulator || !strchr(PARTS[i], ':'))
            jobs[i] = job_start(&c->pool, "dsv4-kernel-tests %s%s",
                                c->flags.emulator ? "" : "--full ", PARTS[i]);
    for (size_t i = 0; i < DSV4_COUNT(PARTS); i++)
        if (jobs[i])
            expect_success(c, jobs[i], PARTS[i]);
    summarise(c, "every family matches ref%s",
              c->flags.emulator ? "" : ", also at the three models' shapes");
}

#define SANITIZER                                                                            \
    "PATH=\"$PATH:${CUDA_HOME:-/usr/local/cuda}/bin\" compute-sanitizer --error-exitcode 1 " \
    "--report-api-errors no "

void run_sanitizer(checker *c)
{
    enum { NOT_FOUND = 127 };
    const job *version = job_run(&c->pool, SANITIZER "--version");
    if (version->status == NOT_FOUND && !version->cut_short) {
        SKIP(c, "there is no compute-sanitizer on PATH or in $CUDA_HOME/bin");
        return;
    }
    /* It has no other way to say that a sandbox keeps it from the card. */
    if (strstr(job_run(&c->pool, SANITIZER "dsv4-kernel-tests moves")->out.data, "not supported")) {
        SKIP(c, "compute-sanitizer does not support this device");
        return;
    }
    static const char *const TOOLS[] = {"memcheck", "racecheck", "synccheck"};
    job *jobs[DSV4_COUNT(TOOLS)];
    for (size_t i = 0; i < DSV4_COUNT(TOOLS); i++)
        jobs[i] = job_start(&c->pool,
                            SANITIZER "--tool %s dsv4-gpu-bench --synthetic v4-mini --layers 4 "
                                      "-d 130 -ub %d -r 1",
                            TOOLS[i], c->flags.emulator ? 9 : 65);
    job *awkward = job_start(&c->pool, SANITIZER "dsv4-kernel-tests experts selection attention");
    for (size_t i = 0; i < DSV4_COUNT(TOOLS); i++)
        expect_success(c, jobs[i], TOOLS[i]);
    expect_success(c, awkward, "memcheck at awkward shapes");
    summarise(c, "memcheck, racecheck and synccheck find nothing");
}
