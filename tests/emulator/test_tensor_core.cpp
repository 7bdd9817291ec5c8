/* The emulated tensor core, on sums that can be worked out by hand. */
#include <cmath>
#include <cstdio>
#include <vector>

#include "tests/emulator/tensor_core.h"

extern "C" {
#include "kernels/minifloat.h"
}

namespace
{

struct example {
    const char *name;
    float c;
    std::vector<float> terms; /* each is multiplied by 1 */
    float on_sm80, on_sm90;
};

const example EXAMPLES[] = {
    {"an exact sum", 0.5f, {1, -3, 0.25f}, -1.25f, -1.25f},
    {"the sum is truncated", 1, {0x1p-23f, 0x1p-24f}, 1 + 0x1p-23f, 1 + 0x1p-23f},
    {"towards zero", -1, {-0x1p-23f, -0x1p-24f}, -1 - 0x1p-23f, -1 - 0x1p-23f},
    {"24 bits are kept", 1, {0x1p-24f, 0x1p-24f}, 1 + 0x1p-23f, 1 + 0x1p-23f},
    {"the 25th is kept on sm_90", 1, std::vector<float>(4, 0x1p-25f), 1, 1 + 0x1p-23f},
    {"the 26th is lost", 1, std::vector<float>(16, 0x1p-26f), 1, 1},
    {"c is aligned too", 0x1p-30f, {1, -1}, 0, 0},
    {"the size of a block", 0, {1, -1, 0, 0, 0, 0, 0, 0, 0x1p-30f}, 0x1p-30f, 0},
    {"subnormal numbers", 0x1p-149f, {0x1p-130f}, 0x1.00002p-130f, 0x1.00002p-130f},
    {"infinity", 1, {-INFINITY}, -INFINITY, -INFINITY},
    {"NaN", INFINITY, {-INFINITY}, NAN, NAN},
};

bool holds(const example &e, long architecture, float wanted)
{
    emu::mma_operands m = {};
    m.c[3][5] = e.c;
    for (size_t k = 0; k < e.terms.size(); k++) {
        m.a[3][k] = dsv4_to_bf16(e.terms[k]);
        m.b[k][5] = dsv4_to_bf16(1);
    }
    emu::multiply_and_add(m, architecture);
    const float got = m.c[3][5];
    if (m.c[4][5] == 0 && (std::isnan(wanted) ? std::isnan(got) : got == wanted))
        return true;
    printf("%s, on sm_%ld: %a, not %a\n", e.name, architecture, got, wanted);
    return false;
}

} // namespace

int main()
{
    int failures = 0;
    for (const example &e : EXAMPLES)
        failures += !holds(e, 80, e.on_sm80) + !holds(e, 90, e.on_sm90);
    return failures > 0;
}
