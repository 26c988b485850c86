/* Copy, fill, gather and binary on the CPU. A task is a tile of two loops of the nest: y's
 * innermost, and the next one or the one that a transposed input lies along. */
#include "core/parallel.h"
#include "tensor/convert.h"
#include "tensor/elementwise.h"
#include "tensor/rows.h"

enum {
    TILE_ELEMENTS = 16384,
    TRANSPOSED_SIDE = 64, /* the lines of a square tile of both sides stay in L1 */
    SHORT_ROW = 8,        /* below this, a strided walk along the other loop is quicker */
    STAGED = 512
};

typedef struct tile {
    const elementwise_problem *problem;
    const machine *machine;
    int64_t rows, cols;
    view tensor[ELEMENTWISE_TENSORS];
} tile;

typedef struct tiling {
    loop cols, rows;
    int64_t tile_cols, tile_rows;
    loop layers; /* the few tiles that a task takes one after another */
    nest tiles;
    const launch *launch;
    void (*compute)(const tile *t);
} tiling;

static loop in_steps(loop l, int64_t step) {
    l.size = ceil_div(l.size, step);
    for (int t = 0; t < ELEMENTWISE_TENSORS; t++)
        l.stride[t] *= step;
    return l;
}

static tiling tiling_of(const elementwise_problem *p) {
    int transposed = transposed_level(p), level = transposed ? transposed : 1;
    tiling t = {
        .cols = p->nest.loops[0], .rows = {.size = 1}, .layers = {.size = 1}, .tiles.rank = 2};
    for (int i = 1; i < p->nest.rank; i++)
        *(i == level ? &t.rows : &t.tiles.loops[t.tiles.rank++]) = p->nest.loops[i];
    if (t.cols.size < SHORT_ROW && t.rows.size > t.cols.size) {
        loop longer = t.rows;
        t.rows = t.cols, t.cols = longer, transposed = true;
    }
    /* Two short loops, as in a shuffle of channels, would make a task of a few elements. */
    if (t.rows.size < SHORT_ROW && t.cols.size <= TRANSPOSED_SIDE * SHORT_ROW && t.tiles.rank > 2 &&
        t.tiles.loops[2].size >= SHORT_ROW) {
        t.layers = t.rows, t.rows = t.tiles.loops[2];
        t.tiles.loops[2] = (loop){.size = 1};
    }
    int64_t area = transposed ? TRANSPOSED_SIDE * TRANSPOSED_SIDE : TILE_ELEMENTS;
    t.tile_cols = min64(t.cols.size, area / (transposed ? min64(t.rows.size, TRANSPOSED_SIDE) : 1));
    t.tile_rows = min64(t.rows.size, area / t.tile_cols);
    t.tiles.loops[0] = in_steps(t.cols, t.tile_cols);
    t.tiles.loops[1] = in_steps(t.rows, t.tile_rows);
    return t;
}

static void run_tile(const void *state, int64_t task, void *slot) {
    (void)slot;
    const tiling *all = state;
    const launch *l = all->launch;
    const elementwise_problem *p = l->problem;
    cursor at = cursor_at(&all->tiles, task);
    tile t = {p, l->machine, min64(all->tile_rows, all->rows.size - at.index[1] * all->tile_rows),
              min64(all->tile_cols, all->cols.size - at.index[0] * all->tile_cols)};
    for (int64_t layer = 0; layer < all->layers.size; layer++) {
        for (int i = 0; i < ELEMENTWISE_TENSORS; i++)
            if (p->operand[i] >= 0)
                t.tensor[i] = view_from((view){l->data[p->operand[i]], p->dtype[i],
                                               all->rows.stride[i], all->cols.stride[i]},
                                        at.offset[i] + layer * all->layers.stride[i]);
        all->compute(&t);
    }
}

static ops_status run_tiles(const launch *l, void (*compute)(const tile *t)) {
    tiling all = tiling_of(l->problem);
    all.launch = l, all.compute = compute;
    parallel_run(l, l->config->tasks, run_tile, &all);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const double per_row = 20, per_element = 0.3, per_power = 15;
    const elementwise_problem *p = r->problem;
    tiling t = tiling_of(p);
    double row =
        per_row + (double)t.tile_cols * (p->fn == OPS_BINARY_POW ? per_power : per_element);
    config c = {0};
    schedule(&c, r->machine, nest_size(&t.tiles, 0), (double)(t.layers.size * t.tile_rows) * row);
    offer(to, &c);
}

static void copy_tile(const tile *t) {
    SIMD_PICK(convert_kernels, t->machine)
        ->convert(t->tensor[RESULT], t->tensor[FIRST_INPUT], t->rows, t->cols);
}

static void fill_tile(const tile *t) {
    view constant = {(void *)&t->problem->constant, t->problem->dtype[RESULT]};
    SIMD_PICK(convert_kernels, t->machine)->convert(t->tensor[RESULT], constant, t->rows, t->cols);
}

static void gather_tile(const tile *t) {
    static uint64_t zero;
    const elementwise_problem *p = t->problem;
    const convert_kernels *converter = SIMD_PICK(convert_kernels, t->machine);
    view indices = t->tensor[SECOND_INPUT];
    int64_t span = indices.col == 0 ? t->cols : 1; /* the elements that share an index */
    for (int64_t i = 0; i < t->rows; i++)
        for (int64_t j = 0; j < t->cols; j += span) {
            int64_t index =
                load_index(indices.data, indices.dtype, i * indices.row + j * indices.col);
            int64_t row = gathered_row(index, p->table_rows);
            view from = {&zero, p->dtype[RESULT]};
            if (row >= 0)
                from = view_from(view_at(t->tensor[FIRST_INPUT], i, j), row * p->table_stride);
            converter->convert(view_at(t->tensor[RESULT], i, j), from, 1, span);
        }
}

static bool is_constant_two(view v) {
    return v.col == 0 && ops_element_get(v.dtype, v.data, 0) == 2;
}

/* `count` contiguous elements of type `dtype`: the row itself, or a copy in `buffer`. */
static view dense_row(const convert_kernels *converter, view row, ops_dtype dtype, int64_t count,
                      void *buffer) {
    if (row.dtype == dtype && row.col == 1)
        return row;
    view copy = {buffer, dtype, 0, 1};
    converter->convert(copy, row, 1, count);
    return copy;
}

static void binary_tile(const tile *t) {
    const convert_kernels *converter = SIMD_PICK(convert_kernels, t->machine);
    const tensor_kernels *kernels = SIMD_PICK(tensor_kernels, t->machine);
    const ops_dtype *types = t->problem->dtype;
    /* Operands of one type are widened in registers, and a mix goes through f32 rows. */
    bool alike = types[FIRST_INPUT] == types[RESULT] && types[SECOND_INPUT] == types[RESULT];
    const view *all = t->tensor;
    if (alike && t->problem->fn != OPS_BINARY_POW && all[FIRST_INPUT].col == 1 &&
        all[SECOND_INPUT].col == 1 && all[RESULT].col == 1) {
        kernels->combine(t->problem->fn, all[RESULT], all[FIRST_INPUT], all[SECOND_INPUT], t->rows,
                         t->cols);
        return;
    }
    float staged[ELEMENTWISE_TENSORS][STAGED];
    for (int64_t i = 0; i < t->rows; i++) {
        view a = view_at(all[FIRST_INPUT], i, 0), b = view_at(all[SECOND_INPUT], i, 0);
        ops_binary_fn fn = t->problem->fn;
        if (fn == OPS_BINARY_POW && is_constant_two(b))
            fn = OPS_BINARY_MUL, b = a;
        ops_dtype dtype = alike && fn != OPS_BINARY_POW ? types[RESULT] : OPS_F32;
        view first = {0}, second = {0};
        for (int64_t j = 0; j < t->cols; j += STAGED) {
            int64_t count = min64(STAGED, t->cols - j);
            /* A broadcast element is spread out once for its row. */
            if (j == 0 || a.col != 0)
                first = dense_row(converter, view_at(a, 0, j), dtype, count, staged[FIRST_INPUT]);
            if (j == 0 || b.col != 0)
                second = dense_row(converter, view_at(b, 0, j), dtype, count, staged[SECOND_INPUT]);
            view y = view_at(t->tensor[RESULT], i, j), target = {staged[RESULT], dtype, 0, 1};
            bool is_direct = y.dtype == dtype && y.col == 1;
            kernels->combine(fn, is_direct ? y : target, first, second, 1, count);
            if (!is_direct)
                converter->convert(y, target, 1, count);
        }
    }
}

#define TILED_SOLVER(name, check_types)                                                            \
    static ops_status run_##name(const launch *l) {                                                \
        return run_tiles(l, name##_tile);                                                          \
    }                                                                                              \
    static const solver name##_tiles = {#name ".tiles", NULL, propose, run_##name};                \
    const solver_list name##_cpu_solvers = {check_types,                                           \
                                            (const solver *const[]){&name##_tiles, NULL}}

TILED_SOLVER(copy, NULL);
TILED_SOLVER(fill, NULL);
TILED_SOLVER(gather, NULL);
TILED_SOLVER(binary, check_binary_types);
