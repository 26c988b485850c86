#include "cuda/streaming.h"
#include "norm/cuda.h"

bool starts_at_chunk(const request *r, int tensor) {
    const norm_problem *p = r->problem;
    return p->operand[tensor] < 0 || r->alignment[p->operand[tensor]] >= CHUNK_BYTES;
}

bool has_dense_chunks(const request *r) {
    const norm_problem *p = r->problem;
    const int64_t run = is_nhwc(&p->view) ? p->view.channels : p->view.pixels;
    return run % chunk_elements(p->dtype[NORM_X]) == 0 && starts_at_chunk(r, NORM_X) &&
           starts_at_chunk(r, NORM_RESIDUAL) && starts_at_chunk(r, NORM_Y);
}

bool has_row_chunks(const request *r) {
    const norm_problem *p = r->problem;
    const loop *along = &p->members.loops[0];
    for (int t = 0; t <= NORM_SUM; t++)
        if (p->dtype[t] && (along->stride[t] != 1 || !starts_at_chunk(r, t) ||
                            !steps_by_chunks(&p->groups, 0, t, p->dtype[t])))
            return false;
    return p->groups.rank == 1 && p->members.rank == 1 &&
           along->size % chunk_elements(p->dtype[NORM_X]) == 0;
}

static const solver *const solvers[] = {&norm_cuda_rows,     &norm_cuda_short_rows, &norm_cuda_held,
                                        &norm_cuda_channels, &norm_cuda_any,        NULL};

const solver_list norm_cuda_solvers = {check_norm_types, solvers};
