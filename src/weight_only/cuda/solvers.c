/* Weight-only GEMM's solvers on a GPU. With many rows, the weights are dequantized into the
 * workspace, in a's type, for one of the float solvers. */
#include "weight_only/cuda/formats.h"

#include <assert.h>
#include <string.h>

/* Turns a problem into the float one, and returns the bytes of its weights. */
static int64_t dequantized(gemm_problem *p) {
    ops_dtype *dtype = p->epilogue.dtype;
    p->epilogue.form = FORM_FLOAT;
    dtype[PRODUCT_W] = dtype[PRODUCT_X];
    dtype[PRODUCT_W_ZERO] = dtype[PRODUCT_GROUP_SCALE] = (ops_dtype)0;
    return lay_out_matrices(p, PRODUCT_W, p->n, round_up(p->k, SLICE_DEPTH));
}

static const solver *float_solver(const char *name) {
    const solver *const *s = gemm_cuda_solvers.solvers;
    while (*s && strcmp((*s)->name, name) != 0)
        s++;
    assert(*s);
    return *s;
}

static request float_request(const request *r, gemm_problem *p) {
    request rest = *r;
    *p = *(const gemm_problem *)r->problem;
    dequantized(p);
    rest.problem = p, rest.constant_weights = false, rest.alignment[PRODUCT_W] = 16;
    return rest;
}

const char *refuse_rounding_weights(const request *r) {
    const ops_dtype *dtype = ((const gemm_problem *)r->problem)->epilogue.dtype;
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (r->math == OPS_MATH_STRICT && dtype[PRODUCT_X] != OPS_F32)
        return "strict math may not round the weights to a's type";
    if (dtype[PRODUCT_W] == OPS_BF16 && dtype[PRODUCT_X] == OPS_F16)
        return "f16 lacks the range of bf16 weights";
    return NULL;
}

static const char *refuse(const solver *inner, const request *r) {
    gemm_problem p;
    request rest = float_request(r, &p);
    const char *refusal = p.k == 0 ? "the sum is empty" : refuse_rounding_weights(r);
    return refusal || !inner->refuse ? refusal : inner->refuse(&rest);
}

static void propose(const solver *inner, const request *r, offers *to) {
    gemm_problem p;
    request rest = float_request(r, &p);
    ops_dtype type = p.epilogue.dtype[PRODUCT_X];
    config c = reading_weights(r, true);
    c.shared_bytes = dequantized(&p);
    const double slower_than_a_copy = 1.25;
    c.seconds = CUDA_LAUNCH_SECONDS +
                slower_than_a_copy * cuda_memory_seconds(r->machine, weight_bytes(r->problem) +
                                                                         (double)c.shared_bytes);
    c.numerics.input_bits = type == OPS_F32 ? 0 : dtypes[type].significant_bits;
    offer_prepared(to, &c, inner, &rest);
}

/* The dequantized weights come first in the workspace. */
static ops_status run(const solver *inner, const launch *l) {
    bound_gemm from = bind_weights(l);
    gemm_problem p = from.p;
    int64_t bytes = dequantized(&p);
    from.p = each_b_matrix(&from.p);
    TRY(copy_weights(l, &from, &(bound_gemm){each_b_matrix(&p), {[PRODUCT_W] = l->shared}}, true));

    config own = *l->config;
    own.format = (weight_format){0}, own.shared_bytes -= bytes;
    launch rest = *l;
    rest.problem = &p, rest.config = &own, rest.shared = (char *)l->shared + bytes;
    rest.data[PRODUCT_W] = l->shared;
    rest.data[PRODUCT_W_ZERO] = rest.data[PRODUCT_GROUP_SCALE] = NULL;
    return inner->run(&rest);
}

#define DEQUANTIZING_SOLVER(engine)                                                                \
    static const char *refuse_##engine(const request *r) {                                         \
        return refuse(float_solver("gemm." #engine), r);                                           \
    }                                                                                              \
    static void propose_##engine(const request *r, offers *to) {                                   \
        propose(float_solver("gemm." #engine), r, to);                                             \
    }                                                                                              \
    static ops_status run_##engine(const launch *l) {                                              \
        return run(float_solver("gemm." #engine), l);                                              \
    }                                                                                              \
    static const solver dequantized_##engine = {"gemm.dequantized_" #engine, refuse_##engine,      \
                                                propose_##engine, run_##engine}

DEQUANTIZING_SOLVER(wgmma);
DEQUANTIZING_SOLVER(mma);
DEQUANTIZING_SOLVER(fma);

static const solver *const solvers[] = {&gemm_narrow_mma,
                                        &gemm_narrow_wgmma,
                                        &dequantized_wgmma,
                                        &dequantized_mma,
                                        &dequantized_fma,
                                        &gemm_narrow_fma,
                                        NULL};

const solver_list weight_only_cuda_solvers = {check_weight_only_types, solvers};
