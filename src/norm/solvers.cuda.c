#include "cuda/streaming.h"
#include "norm/cuda.h"

bool starts_at_chunk(const request *r, int tensor) {
    const norm_problem *p = r->problem;
    return p->operand[tensor] < 0 || r->alignment[p->operand[tensor]] >= CHUNK_BYTES;
}

static const solver *const solvers[] = {&norm_cuda_rows, &norm_cuda_channels, &norm_cuda_any, NULL};

const solver_list norm_cuda_solvers = {check_norm_types, solvers};
