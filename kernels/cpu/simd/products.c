/* Cuts matrix products into tasks for the threads, and tasks into tiles for the caches. */
#include "kernels/cpu/simd/simd.h"

/* A task multiplies up to TASK_OUTPUTS rows of a matrix by up to TASK_TOKENS tokens. It expands
 * each tile once for all the tokens; its sums and one tile's inputs stay in the L2 cache. */
#define TASK_OUTPUTS (4 * PANEL)
#define TASK_TOKENS ((size_t)256)
#define FEW_TOKENS ((size_t)16)
enum { MAX_QUEUED = 256, LEAST_BUNDLES = 16, LEAST_PAIRED_TOKENS = 6, LOOKAHEAD_BYTES = 4096 };

typedef enum { FLOATS_IN_PLACE, FLOATS, BF16_AS_FLOATS, BF16_PAIRS, INT8_BLOCKS } input_form;

/* Activations in the order that the tiles read them: [tile of columns][token][TILE_COLS]. */
typedef struct {
    const float *x;
    const int32_t *source;
    size_t x_stride, cols, tokens;
    input_form form;
    const dsv4_int8_layout *layout; /* of INT8_BLOCKS */
    uint8_t *prepared;
} input;

typedef struct {
    dsv4_product product;
    const input *input;
    size_t first_row; /* the product's first output, rounded down to a panel */
    size_t packed_bytes;
    size_t task_outputs, task_tokens, token_tasks;
} job;

typedef struct {
    alignas(64) uint8_t packed[MAX_BUNDLE][MAX_PACKED_BYTES];
    alignas(64) float floats[TILE_COLS * PANEL];
    alignas(64) float sums[TASK_OUTPUTS * TASK_TOKENS]; /* [panel][token][PANEL] */
    dsv4_int8_tile int8[MAX_BUNDLE];
} thread_space;

typedef struct dsv4_product_space {
    thread_space *threads;
    uint8_t *prepared;
    size_t prepared_used, prepared_capacity;
    size_t input_count, job_count;
    input inputs[MAX_QUEUED];
    job jobs[MAX_QUEUED];
    /* Running totals: item i has the tasks from [i] up to [i + 1]. */
    size_t input_tasks[MAX_QUEUED + 1], job_tasks[MAX_QUEUED + 1];
} product_space;

static size_t owner_of(const size_t *totals, size_t count, size_t task)
{
    size_t low = 0;
    while (count > 1) {
        const size_t half = count / 2;
        low += totals[low + half] <= task ? half : 0;
        count -= half;
    }
    return low;
}

static size_t token_tile_bytes(const input *in)
{
    if (in->form == FLOATS_IN_PLACE)
        return 0;
    return in->layout ? sizeof(dsv4_int8_input) : TILE_COLS * (in->form == BF16_PAIRS ? 2 : 4);
}

static void *prepared_at(const input *in, size_t col, size_t token)
{
    return in->prepared + (col / TILE_COLS * in->tokens + token) * token_tile_bytes(in);
}

/* What one task prepares of a token. */
static size_t part_cols(const input *in)
{
    return in->tokens <= DSV4_FEW_ROWS ? 4 * TILE_COLS : in->cols;
}

static size_t parts_of(const input *in)
{
    return in->form == FLOATS_IN_PLACE ? 0 : dsv4_ceil_div(in->cols, part_cols(in));
}

static void prepare_token(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const product_space *space = context;
    const size_t index = owner_of(space->input_tasks, space->input_count, task);
    const input *in = &space->inputs[index];
    task -= space->input_tasks[index];
    const size_t parts = dsv4_ceil_div(in->cols, part_cols(in));
    const size_t token = task / parts, first = task % parts * part_cols(in);
    const float *x = in->x + (in->source ? (size_t)in->source[token] : token) * in->x_stride;

    for (size_t col = first; col < dsv4_min(first + part_cols(in), in->cols); col += TILE_COLS) {
        const size_t cols = dsv4_min(TILE_COLS, in->cols - col);
        if (in->layout) {
            dsv4_quantise(*in->layout, x + col, cols / BLOCK, prepared_at(in, col, token));
            continue;
        }
        const size_t padded = dsv4_round_up(cols, BLOCK);
        float spare[TILE_COLS], *out = in->form == BF16_PAIRS ? spare : prepared_at(in, col, token);
        memcpy(out, x + col, cols * sizeof *x);
        memset(out + cols, 0, (padded - cols) * sizeof *x);
        if (in->form != FLOATS)
            dsv4_round_to_bf16(out, padded);
        if (in->form == BF16_PAIRS)
            dsv4_pair_up(spare, padded, prepared_at(in, col, token));
    }
}

/* From a tile to the bytes that are wanted after it. The next task is most likely the next rows. */
static size_t distance_ahead(const job *j, size_t col)
{
    const dsv4_matrix *matrix = j->product.matrix;
    if (j->input->tokens <= 2)
        return LOOKAHEAD_BYTES;
    if (j->task_outputs == PANEL)
        return 2 * j->packed_bytes;
    const size_t skipped =
        col + TILE_COLS < matrix->cols ? 0 : dsv4_tile_index(matrix, j->task_outputs - PANEL, 0);
    return (1 + skipped) * j->packed_bytes;
}

static dsv4_tile fetch_tile(const job *j, size_t row, size_t col, uint8_t *spare)
{
    const dsv4_matrix *matrix = j->product.matrix;
    dsv4_tile tile = {matrix, row, col,
                      dsv4_ceil_div(dsv4_min(TILE_COLS, matrix->cols - col), BLOCK), spare};
    if (matrix->repacked) {
        tile.packed =
            (const uint8_t *)matrix->repacked + dsv4_tile_index(matrix, row, col) * j->packed_bytes;
        const uintptr_t next = (uintptr_t)tile.packed + distance_ahead(j, col);
        tile.ahead = (dsv4_lookahead){next, next + j->packed_bytes, PREFETCH_TO_L1};
    } else {
        dsv4_pack(matrix, row, col, spare);
    }
    return tile;
}

static void multiply_tiles(const dsv4_tile *tiles, size_t count, const input *in,
                           size_t first_token, size_t tokens, thread_space *mine, float *sums)
{
    const bool in_place = in->form == FLOATS_IN_PLACE;
    const void *x = in_place ? in->x + first_token * in->x_stride + tiles->col
                             : prepared_at(in, tiles->col, first_token);
    const dsv4_int8_format *format = dsv4_int8_format_of(tiles->matrix->type);
    if (in->form == BF16_PAIRS) {
        for (size_t i = 0; i < count; i++, sums += tokens * PANEL) {
            dsv4_expand_pairs(&tiles[i], mine->floats);
            dsv4_gemm_pairs(tokens, tiles->blocks * BLOCK / 2,
                            (dsv4_gemm_operands){x, TILE_COLS / 2, 1, mine->floats, PANEL, sums,
                                                 PANEL, tiles[i].ahead});
        }
        return;
    }
    if (!format && !in_place && tokens <= FLOAT_TOKENS) {
        dsv4_stream_floats(tiles, count, tokens, x, sums);
        return;
    }
    for (size_t i = 0; format && i < count; i++) {
        mine->int8[i].has_moderate_powers = false;
        format->expand(&tiles[i], &mine->int8[i]);
        mine->int8[i].ahead = tiles[i].ahead;
    }
    if (in->layout) {
        dsv4_int8_multiply(*in->layout, mine->int8, count, tiles->blocks, tokens, x, sums);
        return;
    }
    for (size_t i = 0; i < count; i++, sums += tokens * PANEL) {
        if (format)
            dsv4_int8_to_floats(format->layout, &mine->int8[i], tiles->blocks, mine->floats);
        else
            dsv4_expand_floats(&tiles[i], mine->floats);
        dsv4_gemm(tokens, tiles->blocks * BLOCK,
                  (dsv4_gemm_operands){x, in_place ? in->x_stride : TILE_COLS, 1, mine->floats,
                                       PANEL, sums, PANEL, tiles[i].ahead});
    }
}

static size_t bundle_of(const job *j, size_t tokens)
{
    const dsv4_int8_format *format = dsv4_int8_format_of(j->product.matrix->type);
    return format && !format->in_place ? 1 : dsv4_bundle(tokens);
}

/* Computes rows [first_row, end_row) of a job's matrix for some of its tokens. */
static void multiply_rows(const job *j, size_t first_row, size_t end_row, size_t first_token,
                          size_t tokens, thread_space *mine)
{
    const dsv4_product *p = &j->product;
    const size_t panels = dsv4_ceil_div(end_row - first_row, PANEL), bundle = bundle_of(j, tokens);
    memset(mine->sums, 0, panels * PANEL * tokens * sizeof(float));
    for (size_t col = 0; col < p->matrix->cols; col += TILE_COLS)
        for (size_t panel = 0, count; panel < panels; panel += count) {
            dsv4_tile tiles[MAX_BUNDLE];
            count = bundle > 1 && panel + bundle <= panels ? bundle : 1;
            for (size_t i = 0; i < count; i++)
                tiles[i] = fetch_tile(j, first_row + (panel + i) * PANEL, col, mine->packed[i]);
            multiply_tiles(tiles, count, j->input, first_token, tokens, mine,
                           mine->sums + panel * PANEL * tokens);
        }

    for (size_t t = 0; t < tokens; t++)
        for (size_t row = first_row; row < end_row; row += PANEL) {
            const size_t from = dsv4_max(row, p->first_output), to = dsv4_min(row + PANEL, end_row);
            float *y = p->y + (first_token + t) * p->y_stride + (from - p->first_output);
            const float *sums = mine->sums + (row - first_row) * tokens + t * PANEL + (from - row);
            if (to - from == PANEL) {
                v_store(y, v_load(sums));
                v_store(y + LANES, v_load(sums + LANES));
            } else {
                memcpy(y, sums, (to - from) * sizeof(float));
            }
        }
}

static void run_task(const void *context, size_t task, size_t thread)
{
    const product_space *space = context;
    const size_t index = owner_of(space->job_tasks, space->job_count, task);
    const job *j = &space->jobs[index];
    task -= space->job_tasks[index];

    const size_t first_token = task % j->token_tasks * j->task_tokens;
    const size_t tokens = dsv4_min(j->task_tokens, j->input->tokens - first_token);
    const size_t first_row = j->first_row + task / j->token_tasks * j->task_outputs;
    const size_t end_row =
        dsv4_min(first_row + j->task_outputs, j->product.first_output + j->product.outputs);

    multiply_rows(j, first_row, end_row, first_token, tokens, &space->threads[thread]);
}

void dsv4_run_products(dsv4_cpu *cpu)
{
    product_space *space = cpu->products;
    dsv4_pool_run(cpu->host.pool, space->input_tasks[space->input_count], prepare_token, space);
    dsv4_pool_run(cpu->host.pool, space->job_tasks[space->job_count], run_task, space);
    space->input_count = space->job_count = space->prepared_used = 0;
}

static bool same_input(const input *a, const input *b)
{
    return a->x == b->x && a->source == b->source && a->x_stride == b->x_stride &&
           a->cols == b->cols && a->tokens == b->tokens && a->form == b->form &&
           a->layout == b->layout;
}

static const input *queue_input(dsv4_cpu *cpu, input in)
{
    product_space *space = cpu->products;
    for (size_t i = space->input_count; i > 0 && space->inputs[i - 1].x == in.x; i--)
        if (same_input(&space->inputs[i - 1], &in))
            return &space->inputs[i - 1];

    const size_t bytes = dsv4_ceil_div(in.cols, TILE_COLS) * in.tokens * token_tile_bytes(&in);
    if (space->prepared_used + bytes > space->prepared_capacity)
        dsv4_run_products(cpu);
    in.prepared = space->prepared + space->prepared_used;
    space->prepared_used += bytes;

    const size_t index = space->input_count++;
    space->inputs[index] = in;
    space->input_tasks[index + 1] = space->input_tasks[index] + in.tokens * parts_of(&in);
    return &space->inputs[index];
}

static input_form form_for(const dsv4_cpu *cpu, const dsv4_matrix *matrix, size_t tokens)
{
    if (cpu->host.base.precision == DSV4_PRECISION_F32)
        return FLOATS;
    if (matrix->type != DSV4_E4M3)
        return dsv4_int8_format_of(matrix->type) ? INT8_BLOCKS : FLOATS;
    const bool paired =
        tokens >= LEAST_PAIRED_TOKENS && pairs_are_fast() && dsv4_fits_pairs(matrix);
    return paired ? BF16_PAIRS : BF16_AS_FLOATS;
}

void dsv4_queue_product(dsv4_cpu *cpu, const dsv4_product *product, size_t tokens,
                        const int32_t *source)
{
    product_space *space = cpu->products;
    if (tokens == 0)
        return;
    if (space->job_count == MAX_QUEUED)
        dsv4_run_products(cpu);

    input_form form = form_for(cpu, product->matrix, tokens);
    /* A copy would take as long as a single panel's product. */
    if (form == FLOATS && !source && tokens > FEW_TOKENS && product->outputs <= PANEL &&
        product->matrix->cols % BLOCK == 0)
        form = FLOATS_IN_PLACE;
    const dsv4_int8_layout *layout =
        form == INT8_BLOCKS ? &dsv4_int8_format_of(product->matrix->type)->layout : NULL;
    job j = {.product = *product, .first_row = product->first_output / PANEL * PANEL};
    j.input = queue_input(cpu, (input){product->x, source, product->x_stride, product->matrix->cols,
                                       tokens, form, layout, NULL});

    j.packed_bytes = dsv4_packed_bytes(product->matrix);

    /* With few tokens the weights are the traffic, and a bundle at a time reads them in order.
     * A matrix of few rows needs smaller tasks to keep every thread busy. */
    const size_t rows = product->first_output + product->outputs - j.first_row;
    const bool few_rows = rows <= TASK_OUTPUTS;
    const size_t bundled = bundle_of(&j, tokens) * PANEL;
    j.task_outputs = tokens > FEW_TOKENS                                           ? TASK_OUTPUTS
                     : rows >= dsv4_max(LEAST_BUNDLES, 2 * cpu->threads) * bundled ? bundled
                                                                                   : PANEL;
    j.task_tokens = few_rows ? TASK_TOKENS / 8 : TASK_TOKENS;
    j.token_tasks = dsv4_ceil_div(tokens, j.task_tokens);

    const size_t index = space->job_count++;
    space->jobs[index] = j;
    space->job_tasks[index + 1] =
        space->job_tasks[index] + dsv4_ceil_div(rows, j.task_outputs) * j.token_tasks;
}

static void multiply(dsv4_backend *backend, size_t rows, const dsv4_product *products, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dsv4_queue_product((dsv4_cpu *)backend, &products[i], rows, NULL);
    dsv4_run_products((dsv4_cpu *)backend);
}

void dsv4_install_products(dsv4_cpu *cpu)
{
    const dsv4_shape *shape = &cpu->host.base.shape;
    dsv4_arena *arena = &cpu->host.arena;
    product_space *space = cpu->products = dsv4_arena_take(arena, 1, sizeof *space);
    if (!space)
        return;
    space->threads = dsv4_arena_take(arena, cpu->threads, sizeof *space->threads);

    /* Room for the largest single input; a routing table may send all choices to one expert. */
    const size_t expert_cols =
        dsv4_round_up(dsv4_max(shape->hidden, shape->expert_size), TILE_COLS);
    const size_t floats = dsv4_max(dsv4_round_up(dsv4_widest_input(shape), TILE_COLS),
                                   shape->active_experts * expert_cols);
    space->prepared_capacity = cpu->max_rows * floats * sizeof(float);
    space->prepared = dsv4_arena_take(arena, space->prepared_capacity, 1);

    cpu->host.base.ops.multiply = multiply;
    cpu->host.base.ops.repack = dsv4_repack;
}
