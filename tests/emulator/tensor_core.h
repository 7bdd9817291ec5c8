/* How a tensor core adds, after Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores". */
#ifndef DSV4_TESTS_EMULATOR_TENSOR_CORE_H
#define DSV4_TESTS_EMULATOR_TENSOR_CORE_H

#include <cstdint>

namespace emu
{

struct mma_operands {
    uint16_t a[16][16], b[16][8]; /* BF16 */
    float c[16][8];
};

/* c += a * b, in blocks of 16 products from sm_90 on, and of 8 before. A block's exact products and
 * c are aligned to their largest exponent and truncated to 25 (before sm_90, 24) fractional bits.
 * Their sum is truncated to float32. */
void multiply_and_add(mma_operands &m, long architecture);

} // namespace emu

#endif
