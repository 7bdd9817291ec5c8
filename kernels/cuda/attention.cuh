/* What the kernels for attention share. A row's vectors fall into up to PARTS parts, whatever the
 * size of the step. A part keeps, for each head, its greatest logit, and the sums of shares and of
 * vectors relative to that. The parts are joined in order. */
#ifndef DSV4_KERNELS_CUDA_ATTENTION_CUH
#define DSV4_KERNELS_CUDA_ATTENTION_CUH

#include "kernels/cuda/vectors.cuh"

constexpr int PARTS = DSV4_CUDA_PARTS;

struct attending {
    dsv4_attention op;
    dsv4_shape shape;
    const dsv4_row *rows;
    size_t first_row;
    float *outputs;
    float2 *totals; /* greatest logit, sum of shares */
    unsigned *arrivals;
    int heads_per_block;

    /* The grid's x is the row of the batch. */
    METHOD size_t row() const
    {
        return first_row + blockIdx.x;
    }

    METHOD dsv4_attended attended() const
    {
        return dsv4_attended_by(&shape, &op, &rows[row()]);
    }

    METHOD float *head(int h) const
    {
        return op.heads + (row() * shape.heads + h) * shape.head_size;
    }

    /* Indexes `totals`, and the vectors of `outputs`. */
    METHOD size_t slot(unsigned part, int h) const
    {
        return (size_t(blockIdx.x) * PARTS + part) * shape.heads + h;
    }

    /* What turns a raw query's dot products into logits. */
    METHOD float logit_scale(float squares) const
    {
        return (op.plain_queries ? 1 : inverse_rms(squares, shape.head_size, shape.norm_eps)) /
               sqrtf(float(shape.head_size));
    }
};

/* The most vectors that a row can attend to, or 0 if that grows with the context. */
static inline size_t most_attended(const attending &p, size_t rows)
{
    const dsv4_attention &op = p.op;
    if (!op.topk_indices && op.entries.ratio > 0)
        return 0;
    return p.shape.window + (op.topk_indices ? p.shape.index_topk : 0) +
           (op.whole_segment ? rows : 0);
}

/* tensor_attention.cu */
void attend_on_tensor_cores(dsv4_cuda *cuda, attending p, size_t rows);

#endif
