#include "int8/packed.h"

#include <string.h>

size_t packed_int8_bytes(const machine *m, const packing *all, int variant) {
    return (size_t)(all->count * stored_bytes(m, all->depth, all->cols, variant));
}

/* A task of packing reads a few cache lines of each row of k x n weights. */
enum { PACKED_COLUMNS = 256 };

typedef struct packing_job {
    const launch *launch;
    const packing *all;
    int variant;
    char *packed;
} packing_job;

static char *start_of_matrix(const packing_job *job, int64_t index) {
    return job->packed + index * stored_bytes(job->launch->machine, job->all->depth, job->all->cols,
                                              job->variant);
}

static int8_panels pack_columns(const packing_job *job, const dot_kernels *k, int64_t index,
                                range cols) {
    const packing *all = job->all;
    int8_weights w = all->matrix(job->launch->problem, all->tensor, index);
    w.flip = flip_between(all->tensor->dtype, OPS_S8);
    packed_matrix to = matrix_in(k, start_of_matrix(job, index), all->depth, all->cols, cols.first);
    memset(to.totals, 0, (size_t)round_up(cols.count, k->width) * sizeof *to.totals);
    k->pack(&w, (range){0, all->depth}, cols, to.panels, to.totals);
    return to.panels;
}

static void pack_whole(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing_job *job = state;
    const dot_kernels *k = SIMD_PICK(dot_kernels, job->launch->machine);
    int64_t parts = ceil_div(job->all->cols, PACKED_COLUMNS);
    pack_columns(job, k, task / parts, split_evenly(job->all->cols, k->width, parts, task % parts));
}

static void pack_and_split(const void *state, int64_t index, void *slot) {
    (void)slot;
    const packing_job *job = state;
    const machine *m = job->launch->machine;
    int64_t depth = job->all->depth;
    range cols = {0, job->all->cols};
    int8_panels packed = pack_columns(job, &SIMD_PICK(split_kernels, m)->dot, index, cols);
    void *lists = start_of_matrix(job, index) + stored_bytes(m, depth, cols.count, WHOLE_WEIGHTS);
    if (!split_weights(m, packed, depth, cols.count, lists))
        pack_columns(job, SIMD_PICK(dot_kernels, m), index, cols);
}

ops_status pack_int8(const launch *l, const packing *all, int variant, void *packed) {
    packing_job job = {l, all, variant, packed};
    if (variant == SPLIT_WEIGHTS)
        parallel_run(l, all->count, pack_and_split, &job);
    else
        parallel_run(l, all->count * ceil_div(all->cols, PACKED_COLUMNS), pack_whole, &job);
    return OPS_OK;
}
