/* What PyTorch gets from the same card. */
#include "tests/gpu/check/check.h"

void measure_torch(checker *c)
{
    enum { NOT_FOUND = 127 };
    job *j = job_run(&c->pool, "python3 torch_baselines.py %s", c->flags.emulator ? "cpu" : "cuda");
    if (!j->cut_short && (j->status == NOT_HERE || j->status == NOT_FOUND)) {
        SKIP(c, "python3 has no PyTorch for this device");
        return;
    }
    json_t *rates = result_of(c, j, "PyTorch");
    if (!rates)
        return;
    const double copy = number_at(rates, "copy_bandwidth"),
                 product = number_at(rates, "bf16_flops");
    expect(c, copy > 0 && product > 0, "PyTorch", "version %s", text_at(rates, "version"));
    summarise(c, "a copy moves %.0f GB/s, and a BF16 product does %.3g TFLOP/s", copy / 1e9,
              product / 1e12);
    c->stage.figures = rates;
}
