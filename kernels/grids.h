/* The IQ formats look their magnitudes up in a fixed grid, 8 at a time (IQ2) or 4 (IQ3). */
#ifndef DSV4_KERNELS_GRIDS_H
#define DSV4_KERNELS_GRIDS_H

#include <stdint.h>

enum { DSV4_GRID_OFFSET = 64 };

typedef struct {
    /* Byte j of a row has value j's level in its low nibble and, in IQ2, value j + 4's above. */
    const uint32_t *rows;
    uint8_t codes[16]; /* DSV4_GRID_OFFSET plus each level's magnitude, and from 8 on minus it */
} dsv4_grid;

extern const dsv4_grid dsv4_iq2_xxs_grid, dsv4_iq2_xs_grid, dsv4_iq2_s_grid;
extern const dsv4_grid dsv4_iq3_xxs_grid, dsv4_iq3_s_grid;

#endif
