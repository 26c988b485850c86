#include "cuda/streaming.h"
#include "norm/cuda.h"

bool starts_at_chunk(const request *r, int tensor) {
    const norm_problem *p = r->problem;
    return p->operand[tensor] < 0 || r->alignment[p->operand[tensor]] >= CHUNK_BYTES;
}

static ops_status check_types(const void *args) {
    norm_call c = norm_call_of(args);
    TRY(check_cuda_float(c.tensor[NORM_X]));
    for (int t = 0; t < NORM_TENSORS; t++) {
        bool is_image = t == NORM_RESIDUAL || t == NORM_Y || t == NORM_SUM;
        TRY(check_type_like(norm_tensor_names[t], c.tensor[t], c.tensor[NORM_X], !is_image));
    }
    return OPS_OK;
}

static const solver *const solvers[] = {&norm_cuda_rows, &norm_cuda_channels, &norm_cuda_any, NULL};

const solver_list norm_cuda_solvers = {check_types, solvers};
