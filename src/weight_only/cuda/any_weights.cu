/* The kernels that read weights of any type, strides and group size, a few octets of one column
 * at a time: packing, dequantizing, and the product of last resort. */
#include "cuda/any_type.cuh"
#include "weight_only/cuda/gemm.cuh"

constexpr int THREADS = 256;

/* A thread takes so many octets of a column at once. */
constexpr int OCTETS = 4;

/* One column of one matrix of b. */
struct weight_column {
    const device_gemm &g;
    int64_t values;
    grouped_values scales, zeros;

    DEVICE weight_column(const device_gemm &of, int64_t batch, int64_t col)
        : g(of), values(of.offset(PRODUCT_W, batch, 0, col)),
          scales(parameters(PRODUCT_GROUP_SCALE, batch, col)),
          zeros(parameters(PRODUCT_W_ZERO, batch, col)) {}

    DEVICE grouped_values parameters(int operand, int64_t batch, int64_t col) const {
        return {g.dtype(operand), g.data[operand], g.offset(operand, batch, 0, col),
                g.p.strides[operand].row, g.by_group};
    }

    DEVICE octets at(int64_t depth, int64_t apart) const {
        int64_t step = g.p.strides[PRODUCT_W].row;
        return {g.dtype(PRODUCT_W),    g.data[PRODUCT_W],
                values + depth * step, step,
                g.p.k - depth,         apart};
    }

    /* Weights past the end are unspecified. */
    DEVICE void dequantize(const octets &of, int64_t depth, float (&w)[OCTETS][OCTET]) const {
        float parameter[OCTETS][OCTET];
        if (zeros.data) {
            zeros.load(of, depth, 0, parameter);
            EACH_ELEMENT (o, e, OCTETS)
                w[o][e] -= parameter[o][e];
        }
        if (scales.data) {
            scales.load(of, depth, 1, parameter);
            EACH_ELEMENT (o, e, OCTETS)
                w[o][e] *= parameter[o][e];
        }
    }
};

/* A grid over the matrices of b, with neighbouring threads down a column or along a row. */
struct matrix_grid {
    radix rows, cols;
    bool down_columns;

    grid over(const bound_gemm *g) const {
        return {ceil_div(g->p.batches * rows.size * cols.size, THREADS), THREADS, 0, 0, true};
    }

    DEVICE int64_t locate(int64_t &row, int64_t &col) const {
        int64_t batch = thread_position();
        if (down_columns)
            row = rows.peel(batch), col = cols.peel(batch);
        else
            col = cols.peel(batch), row = rows.peel(batch);
        return batch;
    }
};

/* A thread takes an octet of one column's groups. */
static __global__ void __launch_bounds__(THREADS, 2)
    make_tables(const __grid_constant__ device_gemm from, const __grid_constant__ device_gemm to,
                matrix_grid places, int64_t groups) {
    int64_t row, col, batch = places.locate(row, col), first = row * OCTET;
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= from.p.batches)
        return;
    auto part = [&](const device_gemm &g, int operand) {
        return octets{g.dtype(operand), g.data[operand], g.offset(operand, batch, first, col),
                      g.p.strides[operand].row, groups - first};
    };
    float values[1][OCTET];
    if (from.data[PRODUCT_GROUP_SCALE])
        part(from, PRODUCT_GROUP_SCALE).load(values);
    octets scales = part(to, PRODUCT_GROUP_SCALE);
    UNROLLED_FOR (i, OCTET)
        if (i < scales.count)
            store_float(scales.dtype, (void *)scales.data, scales.offset + i * scales.step,
                        from.data[PRODUCT_GROUP_SCALE] ? values[0][i] : 1);
    if (from.data[PRODUCT_W_ZERO]) {
        part(from, PRODUCT_W_ZERO).load(values);
        part(to, PRODUCT_W_ZERO).store(values);
    }
}

ops_status copy_tables(const launch *l, const bound_gemm *from, const bound_gemm *to) {
    int64_t groups = group_count(&from->p);
    matrix_grid places = {ceil_div(groups, OCTET), from->p.n, false};
    return launch_kernel(l, make_tables, places.over(from), *from, *to, places, groups);
}

/* With constant types, all octets are regular. */
template <ops_dtype FROM, ops_dtype TO>
static __global__ void __launch_bounds__(THREADS, FROM ? 4 : 2)
    move_weights(const __grid_constant__ device_gemm from, const __grid_constant__ device_gemm to,
                 matrix_grid places, bool dequantize) {
    int64_t row, col, batch = places.locate(row, col), depth = row * OCTET;
    await_earlier_kernels();
    if (batch >= from.p.batches)
        return;
    weight_column column(from, batch, col);
    octets given = column.at(depth, places.rows.size * OCTET);
    octets made = {TO ? TO : to.dtype(PRODUCT_W),
                   to.data[PRODUCT_W],
                   to.offset(PRODUCT_W, batch, depth, col),
                   1,
                   given.count,
                   given.apart,
                   FROM != ANY_TYPE};
    if (made.regular)
        given.dtype = FROM, given.regular = true;
    float w[OCTETS][OCTET];
    given.load(w);
    if (dequantize)
        column.dequantize(given, depth, w);
    made.store(w);
}

static bool has_regular_integers(const bound_gemm *g) {
    const gemm_problem *p = &g->p;
    const gemm_strides *s = &p->strides[PRODUCT_W];
    int64_t steps = p->k | p->group_size | s->col | (intptr_t)g->data[PRODUCT_W];
    for (int axis = 0; axis < p->batch_axes; axis++)
        steps |= s->batch[axis];
    return !is_float(p->epilogue.dtype[PRODUCT_W]) && s->row == 1 && steps % OCTET == 0;
}

ops_status copy_weights(const launch *l, const bound_gemm *from, const bound_gemm *to,
                        bool dequantize) {
    const gemm_strides *s = &from->p.strides[PRODUCT_W];
    matrix_grid places = {ceil_div(from->p.k, OCTETS * OCTET), from->p.n,
                          llabs(s->row) < llabs(s->col)};
    auto kernel = move_weights<ANY_TYPE, ANY_TYPE>;
    if (dequantize && has_regular_integers(from))
        kernel = with_integer_and_float(
            from->p.epilogue.dtype[PRODUCT_W], to->p.epilogue.dtype[PRODUCT_W],
            [](auto a, auto b) { return &move_weights<decltype(a)::dtype, decltype(b)::dtype>; });
    return launch_kernel(l, kernel, places.over(from), *from, *to, places, dequantize);
}

/* A warp takes one column and so many rows, and its lanes the octets in turn. */
constexpr int ROWS = 4;

static __global__ void __launch_bounds__(THREADS, 2)
    multiply_columns(const __grid_constant__ device_gemm g, radix cols, radix row_blocks) {
    int64_t batch = thread_position() / WARP, col = cols.peel(batch);
    int64_t first = row_blocks.peel(batch) * ROWS;
    int lane = threadIdx.x % WARP, rows = (int)min(g.p.m - first, (int64_t)ROWS);
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= g.p.batches)
        return;

    weight_column column(g, batch, col);
    const gemm_strides &x = g.p.strides[PRODUCT_X];
    int64_t x_start = g.offset(PRODUCT_X, batch, first, 0);
    float sums[ROWS] = {}, w[OCTETS][OCTET], a[OCTETS][OCTET];
    for (int64_t depth = lane * OCTET; depth < g.p.k; depth += OCTETS * WARP * OCTET) {
        octets given = column.at(depth, WARP * OCTET);
        given.load(w);
        column.dequantize(given, depth, w);
        if (given.count < OCTETS * given.apart) /* an infinite scale would turn 0 to NaN */
            EACH_ELEMENT (o, e, OCTETS)
                w[o][e] = o * WARP * OCTET + e < (int)given.count ? w[o][e] : 0;
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            octets{
                g.dtype(PRODUCT_X), g.data[PRODUCT_X], x_start + row * x.row + depth * x.col, x.col,
                given.count,        given.apart}
                .load(a);
            float part = 0;
            EACH_ELEMENT (o, e, OCTETS)
                part = fmaf(a[o][e], w[o][e], part);
            UNROLLED_FOR (r, ROWS)
                sums[r] += r == row ? part : 0;
        }
    }
    UNROLLED_FOR (row, ROWS)
        UNROLLED_FOR (level, 5)
            sums[row] += __shfl_xor_sync(WHOLE_WARP, sums[row], 1 << level);
    if (lane == 0)
        g.finish(sums, rows, batch, first, col);
}

static void propose(const request *r, offers *to) {
    /* Instructions bound it. Reading across the columns takes a load for each weight. */
    constexpr double CYCLES_PER_WEIGHT = 0.3, CYCLES_PER_PRODUCT = 0.11, ACROSS_COLUMNS = 12;
    const gemm_problem *p = (const gemm_problem *)r->problem;
    const machine *m = r->machine;
    for (int plain = r->constant_weights || p->k == 0; plain <= 1; plain++) {
        config c = reading_weights(r, plain);
        bool across = !c.format.layout && p->strides[PRODUCT_W].row != 1;
        double cycles = ceil_div(p->m, ROWS) * CYCLES_PER_WEIGHT * (across ? ACROSS_COLUMNS : 1) +
                        p->m * CYCLES_PER_PRODUCT;
        c.knob[0] = !plain;
        c.seconds += 2 * CUDA_LAUNCH_SECONDS +
                     cycles * p->n * p->k * p->batches / (m->processors * m->clock);
        offer(to, &c);
    }
}

static ops_status run(const launch *l) {
    bound_gemm g = bind_weights(l);
    int64_t row_blocks = ceil_div(g.p.m, ROWS), warps = g.p.batches * row_blocks * g.p.n;
    return launch_kernel(l, multiply_columns,
                         {ceil_div(warps, THREADS / WARP), THREADS, 0, 0, true}, g, g.p.n,
                         row_blocks);
}

const solver gemm_narrow_fma = {"gemm.narrow_fma", nullptr, propose, run};
