#include "kernels/cpu/simd/simd.h"

void FOR_ISA(dsv4_cpu_install)(dsv4_cpu *cpu)
{
    dsv4_install_products(cpu);
    dsv4_install_streams(cpu);
    dsv4_install_experts(cpu);
    dsv4_install_attention(cpu);
    dsv4_install_selection(cpu);
}
