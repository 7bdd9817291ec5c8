/* The IQ formats look their magnitudes up in a fixed grid, 8 at a time (IQ1, IQ2) or 4 (IQ3). */
#ifndef DSV4_KERNELS_GRIDS_H
#define DSV4_KERNELS_GRIDS_H

#include <stdint.h>

enum { DSV4_GRID_OFFSET = 64 };

typedef struct {
    /* Byte j of a row has value j's level in its low nibble and, but in IQ3, value j + 4's above.
     */
    const uint32_t *rows;
    uint8_t codes[16]; /* DSV4_GRID_OFFSET plus each level's magnitude, and from 8 on minus it */
} dsv4_grid;

extern const dsv4_grid dsv4_iq1_grid, dsv4_iq2_xxs_grid, dsv4_iq2_xs_grid, dsv4_iq2_s_grid;
extern const dsv4_grid dsv4_iq3_xxs_grid, dsv4_iq3_s_grid;

/* IQ4 has 16 values, which `each` is applied to. */
#define DSV4_IQ4_VALUES(each)                                                                 \
    each(-127), each(-104), each(-83), each(-65), each(-49), each(-35), each(-22), each(-10), \
        each(1), each(13), each(25), each(38), each(53), each(69), each(89), each(113)

#endif
