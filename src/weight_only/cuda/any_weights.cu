/* The kernels that read weights of any type, strides and group size, an octet of one column at a
 * time: packing, dequantizing, and the product of last resort. */
#include "cuda/any_type.cuh"
#include "weight_only/cuda/gemm.cuh"

constexpr int THREADS = 256;

/* One column of one matrix of b. */
struct weight_column {
    const device_gemm &g;
    int64_t values, scales, zeros;

    DEVICE weight_column(const device_gemm &of, int64_t batch, int64_t col)
        : g(of), values(of.offset(PRODUCT_W, batch, 0, col)),
          scales(of.offset(PRODUCT_GROUP_SCALE, batch, 0, col)),
          zeros(of.offset(PRODUCT_W_ZERO, batch, 0, col)) {}

    DEVICE octet at(int64_t depth) const {
        int64_t step = g.p.strides[PRODUCT_W].row;
        return {g.dtype(PRODUCT_W), g.data[PRODUCT_W], values + depth * step, step,
                (int)min(g.p.k - depth, (int64_t)OCTET)};
    }

    DEVICE float scale(int64_t group) const {
        const int which = PRODUCT_GROUP_SCALE;
        int64_t offset = scales + group * g.p.strides[which].row;
        return g.data[which] ? load_float(g.dtype(which), g.data[which], offset) : 1;
    }

    DEVICE float zero(int64_t group) const {
        const int which = PRODUCT_W_ZERO;
        int64_t offset = zeros + group * g.p.strides[which].row;
        return g.data[which] ? load_any(g.dtype(which), g.data[which], offset) : 0;
    }

    /* Weights past the end are 0. */
    DEVICE void dequantize(int64_t depth, float (&w)[OCTET]) const {
        octet from = at(depth);
        int64_t group = depth, left = g.p.group_size - g.by_group.peel(group);
        float s = scale(group), z = zero(group);
        from.load(w);
        if (left >= OCTET && from.count == OCTET) {
            UNROLLED_FOR (i, OCTET)
                w[i] = (w[i] - z) * s;
            return;
        }
        UNROLLED_FOR (i, OCTET)
            if (i < from.count) {
                if (i == left)
                    group++, left += g.p.group_size, s = scale(group), z = zero(group);
                w[i] = (w[i] - z) * s;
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
static __global__ void __launch_bounds__(THREADS)
    make_tables(const __grid_constant__ device_gemm from, const __grid_constant__ device_gemm to,
                matrix_grid places, int64_t groups) {
    int64_t octets, col, batch = places.locate(octets, col), first = octets * OCTET;
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= from.p.batches)
        return;
    int count = (int)min(groups - first, (int64_t)OCTET);
    auto part = [&](const device_gemm &g, int operand) {
        return octet{g.dtype(operand), g.data[operand], g.offset(operand, batch, first, col),
                     g.p.strides[operand].row, count};
    };
    float values[OCTET];
    if (from.data[PRODUCT_GROUP_SCALE])
        part(from, PRODUCT_GROUP_SCALE).load(values);
    octet scales = part(to, PRODUCT_GROUP_SCALE);
    UNROLLED_FOR (i, OCTET)
        if (i < count)
            ((float *)scales.address())[i * scales.step] =
                from.data[PRODUCT_GROUP_SCALE] ? values[i] : 1;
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

/* A thread takes so many octets of one column, evenly spread. */
constexpr int OCTETS_MOVED = 4;

static __global__ void __launch_bounds__(THREADS)
    move_weights(const __grid_constant__ device_gemm from, const __grid_constant__ device_gemm to,
                 matrix_grid places, bool dequantize) {
    int64_t first, col, batch = places.locate(first, col);
    await_earlier_kernels();
    if (batch >= from.p.batches)
        return;
    weight_column column(from, batch, col);
    int64_t start = to.offset(PRODUCT_W, batch, 0, col);
#pragma unroll 1
    for (int64_t depth = first * OCTET; depth < from.p.k; depth += places.rows.size * OCTET) {
        float w[OCTET];
        if (dequantize)
            column.dequantize(depth, w);
        else
            column.at(depth).load(w);
        /* The columns of the result are padded. */
        octet{to.dtype(PRODUCT_W), to.data[PRODUCT_W], start + depth, 1, OCTET}.store(w);
    }
}

ops_status copy_weights(const launch *l, const bound_gemm *from, const bound_gemm *to,
                        bool dequantize) {
    const gemm_strides *s = &from->p.strides[PRODUCT_W];
    matrix_grid places = {ceil_div(from->p.k, OCTETS_MOVED * OCTET), from->p.n,
                          llabs(s->row) < llabs(s->col)};
    return launch_kernel(l, move_weights, places.over(from), *from, *to, places, dequantize);
}

/* A warp takes one column and so many rows, and its lanes the octets in turn. */
constexpr int ROWS = 4;

static __global__ void __launch_bounds__(THREADS)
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
    float sums[ROWS] = {}, w[OCTET], a[OCTET];
    for (int64_t depth = lane * OCTET; depth < g.p.k; depth += WARP * OCTET) {
        column.dequantize(depth, w);
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            octet{g.dtype(PRODUCT_X), g.data[PRODUCT_X], x_start + row * x.row + depth * x.col,
                  x.col, column.at(depth).count}
                .load(a);
            float part = 0;
            UNROLLED_FOR (i, OCTET)
                part = fmaf(a[i], w[i], part);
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
