/* Packed weights for GEMM: each matrix of b in turn, in panels that span its whole depth. */
#include "core/parallel.h"
#include "gemm/cpu.h"

enum { PANELS_PER_TASK = 8 };

typedef struct packing {
    const machine *machine;
    const ops_tensor *b;
    float *packed;
    int64_t k, n, width, matrices, tasks_per_matrix;
} packing;

static packing packing_of(const machine *m, const ops_tensor *b, int vectors) {
    packing p = {
        m, b, NULL, b->shape[b->rank - 2], b->shape[b->rank - 1], (int64_t)vectors * m->lanes,
        1, 0};
    for (int axis = 0; axis < b->rank - 2; axis++)
        p.matrices *= b->shape[axis];
    p.tasks_per_matrix = ceil_div(p.n, PANELS_PER_TASK * p.width);
    return p;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *b,
                           int vectors) {
    (void)problem;
    packing p = packing_of(m, b, vectors);
    return (size_t)(p.matrices * round_up(p.n, p.width) * p.k) * sizeof(float);
}

static void pack_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing *p = state;
    const ops_tensor *b = p->b;
    int64_t index[OPS_MAX_RANK] = {0}, which = task / p->tasks_per_matrix;
    range cols = split_evenly(p->n, p->width, p->tasks_per_matrix, task % p->tasks_per_matrix);
    unravel(which, b->rank - 2, b->shape, index);
    index[b->rank - 1] = cols.first;
    view from = {b->data, b->dtype, stride_of(b, b->rank - 2), stride_of(b, b->rank - 1)};
    from = view_from(from, offset_of(b, index));
    panels to = {p->packed + (which * round_up(p->n, p->width) + cols.first) * p->k, p->width,
                 p->width * p->k};
    SIMD_PICK(copy_kernels, p->machine)->pack(to, from, p->k, cols.count);
}

static ops_status pack(const launch *l, const ops_tensor *b, int vectors, void *packed) {
    packing p = packing_of(l->machine, b, vectors);
    p.packed = packed;
    parallel_run(l, p.matrices * p.tasks_per_matrix, pack_part, &p);
    return OPS_OK;
}

const weight_layout gemm_panels = {"panels", packed_bytes, pack, 0.25 / CPU_HERTZ};
