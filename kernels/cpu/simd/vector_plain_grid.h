/* Grid lookups for vectors of four lanes. Included by the headers that vector.h includes. */
typedef const uint32_t *vgrid;
#define v_load_grid(rows) (rows)

static inline void v_grid_rows(const vgrid *grid, const uint8_t *words, vword out[4])
{
    const uint32_t *rows = *grid;
    for (size_t k = 0; k < 4; k++)
        out[k] =
            (vword){rows[words[k]], rows[words[4 + k]], rows[words[8 + k]], rows[words[12 + k]]};
}
