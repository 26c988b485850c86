#include "weight_only/strips.h"

#include "core/parallel.h"

#include <math.h>
#include <stdlib.h>

enum {
    STAGED_BYTES = 16 << 10, /* of values in a block: half of L1 */
    STAGED_GROUPS = 32,      /* at most, so that tiny groups do not swell it */
    ROWWISE_DEPTH = 32       /* rows of b that are followed at once, where those are contiguous */
};

/* Describes strips that hold so many depths and groups; `memory` may be null. */
static strips lay_out(const machine *m, const gemm_problem *p, int64_t depth, int64_t groups,
                      char *memory) {
    const ops_dtype *dtype = p->epilogue.dtype, zero = dtype[PRODUCT_W_ZERO];
    strips s = {dtype[PRODUCT_W], dtype[PRODUCT_GROUP_SCALE],
                !zero            ? zero
                : is_float(zero) ? OPS_F32
                                 : OPS_BF16,
                p->group_size};
    int64_t scales = bytes_of(s.value_type, round_up(depth, WORD_DEPTH) * m->lanes);
    int64_t zeros = scales + bytes_of(s.scale_type, groups * m->lanes);
    /* An odd number of lines keeps the strips in different sets of a cache. */
    int64_t lines =
        ceil_div(zeros + bytes_of(s.zero_type, groups * m->lanes) + HALF_BYTES, CACHE_LINE);
    s.stride = (lines | 1) * CACHE_LINE;
    if (memory)
        s.values = memory, s.scales = memory + scales, s.zeros = memory + zeros;
    return s;
}

static int64_t matrix_bytes(const machine *m, const gemm_problem *p) {
    return ceil_div(p->n, m->lanes) * lay_out(m, p, p->k, group_count(p), NULL).stride;
}

/* The packed strips of one of b's matrices, from a column on. */
static strips packed_strips(const machine *m, const gemm_problem *p, char *packed, int64_t which,
                            int64_t col) {
    int64_t groups = group_count(p), strip = which * ceil_div(p->n, m->lanes) + col / m->lanes;
    return lay_out(m, p, p->k, groups, packed + strip * lay_out(m, p, p->k, groups, NULL).stride);
}

static narrow_view part_of(const gemm_problem *p, void *const *data, const int64_t *offsets,
                           int operand, int64_t row, int64_t col) {
    const gemm_strides *s = &p->strides[operand];
    return (narrow_view){data[operand], p->epilogue.dtype[operand],
                         offsets[operand] + row * s->row + col * s->col, s->row, s->col};
}

/* Fills strips from their first depth to `end`. */
static void stage(const launch *l, void *const *data, const int64_t *offsets, const strips *to,
                  range cols, int64_t end) {
    const gemm_problem *p = l->problem;
    plain_weights from = {
        part_of(p, data, offsets, PRODUCT_W, to->first_depth, cols.first),
        part_of(p, data, offsets, PRODUCT_GROUP_SCALE, to->first_group, cols.first),
        part_of(p, data, offsets, PRODUCT_W_ZERO, to->first_group, cols.first)};
    SIMD_PICK(staging_kernels, l->machine)
        ->stage(to, &from, end - to->first_depth, ceil_div(end, p->group_size) - to->first_group,
                cols.count);
}

typedef struct packing {
    const launch *launch;
    gemm_problem matrices;
    void *data[QUANTIZED_OPERANDS];
    char *packed;
    int64_t parts; /* of a matrix */
} packing;

static void pack_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing *job = state;
    const gemm_problem *p = &job->matrices;
    const machine *m = job->launch->machine;
    int64_t offsets[GEMM_STRIDED];
    gemm_batch_offsets(p, task / job->parts, offsets);
    range cols = split_evenly(p->n, m->lanes, job->parts, task % job->parts);
    strips to = packed_strips(m, p, job->packed, offsets[GEMM_B_MATRIX], cols.first);
    stage(job->launch, job->data, offsets, &to, cols, p->k);
}

static ops_status pack(const launch *l, const ops_tensor *b, int variant, void *packed) {
    (void)b, (void)variant;
    const int64_t cols_per_task = 128;
    packing job = {l, each_b_matrix(l->problem), .packed = packed};
    list_packing_data(l, job.data);
    job.parts = ceil_div(job.matrices.n, cols_per_task);
    parallel_run(l, job.matrices.batches * job.parts, pack_part, &job);
    return OPS_OK;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *b,
                           int variant) {
    (void)b, (void)variant;
    return (size_t)(each_b_matrix(problem).batches * matrix_bytes(m, problem));
}

const weight_layout weight_strips = {"strips", packed_bytes, pack, 0.5 / CPU_HERTZ, true};

/* The most of plain weights that is staged at once. */
typedef struct block {
    int64_t depth, groups, cols;
} block;

static block block_of(const machine *m, const gemm_problem *p) {
    const gemm_strides *s = &p->strides[PRODUCT_W];
    int64_t weights = STAGED_BYTES * 8 / weight_bits(p), cols = (int64_t)STRIPS_AT_ONCE * m->lanes;
    int64_t depth = weights / cols;
    if (llabs(s->col) < llabs(s->row))
        depth = ROWWISE_DEPTH, cols = p->group_size < depth ? cols : weights / depth / 2;
    depth = min64(depth, min64(p->group_size, depth) * STAGED_GROUPS);
    return (block){depth, ceil_div(depth - 1, p->group_size) + 1, cols};
}

static int64_t block_bytes(const machine *m, const gemm_problem *p) {
    block b = block_of(m, p);
    return ceil_div(min64(b.cols, p->n), m->lanes) * lay_out(m, p, b.depth, b.groups, NULL).stride;
}

config reading_strips(const request *r) {
    if (((const gemm_problem *)r->problem)->k == 0)
        return (config){.format.variant = ANY_FORMAT};
    return (config){.format.layout = r->constant_weights ? &weight_strips : NULL};
}

int64_t staging_bytes(const request *r) {
    return reading_strips(r).format.layout ? 0 : block_bytes(r->machine, r->problem);
}

double fetching_cycles(const request *r) {
    const double cycles_per_byte = 0.04; /* on the scale of the float solvers' estimates */
    const gemm_problem *p = r->problem;
    const gemm_strides *s = &p->strides[PRODUCT_W];
    double bytes = (double)matrix_bytes(r->machine, p);
    double far = bytes > (double)r->machine->l2_bytes / 2 ? cycles_per_byte : 0;
    double memory = far * bytes / fmax((double)p->n * (double)p->k, 1);
    if (r->constant_weights)
        return memory;
    return memory + (s->row == 1 ? 0.5 : s->col == 1 ? 1.5 : 16) / r->machine->lanes;
}

strip_source open_strips(const launch *l, int64_t batch, char **slot) {
    int64_t bytes = l->config->format.layout ? 0 : block_bytes(l->machine, l->problem);
    return (strip_source){l, batch, take_from_slot(slot, bytes)};
}

void visit_strips(const strip_source *from, range cols, range depth, strip_visitor visit,
                  const void *state) {
    const launch *l = from->launch;
    const gemm_problem *p = l->problem;
    int64_t offsets[GEMM_STRIDED];
    gemm_batch_offsets(p, from->batch, offsets);
    if (l->config->format.layout) {
        strips b =
            packed_strips(l->machine, p, l->data[PRODUCT_W], offsets[GEMM_B_MATRIX], cols.first);
        visit(state, &b, cols, depth);
        return;
    }
    block most = block_of(l->machine, p);
    strips b = lay_out(l->machine, p, most.depth, most.groups, from->staging);
    int64_t last = depth.first + depth.count;
    for (int64_t j = 0; j < cols.count; j += most.cols)
        for (int64_t first = depth.first, end; first < last; first = end) {
            range part = {cols.first + j, min64(most.cols, cols.count - j)};
            b.first_depth = first / WORD_DEPTH * WORD_DEPTH;
            b.first_group = b.first_depth / p->group_size;
            end = min64(b.first_depth + most.depth, last);
            stage(l, l->data, offsets, &b, part, end);
            visit(state, &b, part, (range){first, end - first});
        }
}
