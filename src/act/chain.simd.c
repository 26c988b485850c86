/* dx = dy * act'(x), with one loop for each function. Strict math, tails and strided runs go vector
 * by vector through a call. */
#include "act/chain.h"
#include "act/derivative.h"
#include "simd/runs.h"

#include <sleef.h>

/* Beyond this, every gate is flat. Limiting x to it keeps its powers finite. */
SIMD_INLINE vf within_reach(vf x) {
    return vf_clamp(x, vf_set(-30), vf_set(20));
}

SIMD_INLINE vf gelu_derivative(vf x, bool strict) {
    vf cdf = strict ? vf_mul(VF_SLEEF(erfc, u15, vf_mul(x, vf_set(-0.707106781F))), vf_set(0.5F))
                    : vf_normal_cdf(x);
    vf bell = exponential(vf_mul(vf_mul(x, vf_set(-0.5F)), x), strict);
    return vf_fma(vf_mul(x, vf_set(0.398942280F)), bell, cdf);
}

SIMD_INLINE vf gelu_tanh_derivative(vf x, bool strict) {
    const float linear = 1.595769122F, cubic = 7.135481627e-2F;
    vf square = vf_mul(x, x);
    logistic gate = logistic_of(vf_mul(x, vf_fma(square, vf_set(cubic), vf_set(linear))), strict);
    return vf_fma(vf_mul(x, gate.slope), vf_fma(square, vf_set(3 * cubic), vf_set(linear)),
                  gate.value);
}

/* The gate is n / (n + 2), with n = e * (e + 2). */
SIMD_INLINE vf mish_derivative(vf x, bool strict) {
    vf e = exponential(x, strict), two = vf_set(2), n = vf_mul(e, vf_add(e, two));
    vf r = vf_div(vf_set(1), vf_add(n, two)), rise = vf_mul(vf_fma(e, e, e), r);
    return vf_fma(vf_mul(vf_mul(x, vf_set(4)), r), rise, vf_mul(n, r));
}

SIMD_INLINE vf hard_swish_derivative(vf x) {
    vf line = vf_fma(x, vf_set(1.0F / 3), vf_set(0.5F));
    return (vf)((vbits)between_kinks(x, -3, 3, line) | ((x >= vf_set(3)) & (vbits)vf_set(1)));
}

SIMD_INLINE vf derivative(ops_activation kind, bool strict, const activation *act, vf x) {
    vf one = vf_set(1);
    switch (kind) {
    case OPS_ACT_LEAKY_RELU: return if_positive(x, one, vf_set(act->slope));
    case OPS_ACT_SIGMOID: return logistic_of(x, strict).slope;
    case OPS_ACT_TANH: return vf_mul(logistic_of(vf_add(x, x), strict).slope, vf_set(4));
    case OPS_ACT_SILU: return silu_derivative(x, strict);
    case OPS_ACT_HARD_SWISH: return hard_swish_derivative(x);
    case OPS_ACT_GELU: return gelu_derivative(x, strict);
    case OPS_ACT_GELU_TANH: return gelu_tanh_derivative(within_reach(x), strict);
    case OPS_ACT_ELU:
        return if_positive(
            x, one, vf_mul(exponential(vf_min(vf_zero(), x), strict), vf_set(act->elu_alpha)));
    case OPS_ACT_SOFTPLUS: return logistic_of(vf_mul(x, vf_set(act->softplus_beta)), strict).value;
    case OPS_ACT_MISH: return mish_derivative(within_reach(x), strict);
    case OPS_ACT_ERF:
        return vf_mul(exponential(vf_mul(vf_sub(vf_zero(), x), x), strict), vf_set(1.128379167F));
    case OPS_ACT_EXP: return strict ? VF_SLEEF(exp, u10, x) : vf_exp_full_range(x);
    case OPS_ACT_LOG: return vf_div(one, x);
    default: return vf_div(vf_set(0.5F), vf_sqrt(x));
    }
}

SIMD_INLINE vf chain_from_x(ops_activation kind, bool strict, const activation *act, vf x, vf dy) {
    vf slope = vf_set(act->gate_slope);
    if (kind == OPS_ACT_HARD_SIGMOID)
        return between_kinks(vf_fma(x, slope, vf_set(act->gate_offset)), 0, 1, vf_mul(dy, slope));
    return kind <= OPS_ACT_CLAMP ? between_kinks(x, lower_kink(act), upper_kink(act), dy)
                                 : vf_mul(dy, derivative(kind, strict, act, x));
}

vf chain_any(const activation *act, vf x, vf dy) {
    return chain_from_x(act->kind, act->strict, act, x, dy);
}

/* For the functions that do not treat y as they would x. */
SIMD_INLINE vf chain_from_y(const activation *act, vf y, vf dy) {
    vf one = vf_set(1);
    switch (act->kind) {
    case OPS_ACT_SIGMOID: return vf_mul(dy, vf_mul(y, vf_sub(one, y)));
    case OPS_ACT_TANH: return vf_mul(dy, vf_fma(vf_sub(vf_zero(), y), y, one));
    case OPS_ACT_ELU: return vf_mul(dy, if_positive(y, one, vf_add(y, vf_set(act->elu_alpha))));
    case OPS_ACT_HARD_SIGMOID: return between_kinks(y, 0, 1, vf_mul(dy, vf_set(act->gate_slope)));
    case OPS_ACT_EXP: return vf_mul(dy, y);
    default: return vf_div(vf_mul(dy, vf_set(0.5F)), y);
    }
}

static bool has_form_for_y(const act_backward_problem *p) {
    return p->from_y && p->act.kind > OPS_ACT_LEAKY_RELU;
}

typedef struct chain_span {
    const void *x, *dy;
    void *dx;
    int64_t count;
    ops_dtype dtype;
    bool takes_y, accumulate, stream;
} chain_span;

/* Takes the whole steps of a contiguous run, and tells how far they reach. The kind "none" stands
 * for the forms from y. */
SIMD_INLINE int64_t chain_steps(ops_activation kind, activation act, chain_span r) {
    const ops_dtype dtype = r.dtype;
    const bool accumulate = r.accumulate, stream = r.stream && can_stream(r.dx);
    int64_t i = 0;
    for (; i <= r.count - STEP; i += STEP) {
        vf x[CHAINS], d[CHAINS];
        load_step(dtype, ANY_ORDER, r.x, i, x);
        load_step(dtype, ANY_ORDER, r.dy, i, d);
        UNROLLED_FOR (c, CHAINS)
            d[c] = kind == OPS_ACT_NONE ? chain_from_y(&act, x[c], d[c])
                                        : chain_from_x(kind, false, &act, x[c], d[c]);
        if (accumulate)
            add_step(dtype, ANY_ORDER, r.dx, i, d);
        store_step(dtype, ANY_ORDER, r.dx, i, d, stream);
    }
    return i;
}

static int64_t chain_contiguous(const activation *act, const chain_span *r) {
#define STEPS_OF(kind)                                                                             \
    case kind: return chain_steps(kind, *act, *r)

    if (r->takes_y)
        return chain_steps(OPS_ACT_NONE, *act, *r);
    if (act->strict && act->kind > OPS_ACT_LEAKY_RELU)
        return 0;
    switch (is_clamp(act) ? OPS_ACT_CLAMP : act->kind) {
        STEPS_OF(OPS_ACT_CLAMP);
        STEPS_OF(OPS_ACT_LEAKY_RELU);
        STEPS_OF(OPS_ACT_SIGMOID);
        STEPS_OF(OPS_ACT_TANH);
        STEPS_OF(OPS_ACT_SILU);
        STEPS_OF(OPS_ACT_HARD_SWISH);
        STEPS_OF(OPS_ACT_GELU);
        STEPS_OF(OPS_ACT_GELU_TANH);
        STEPS_OF(OPS_ACT_ELU);
        STEPS_OF(OPS_ACT_HARD_SIGMOID);
        STEPS_OF(OPS_ACT_SOFTPLUS);
        STEPS_OF(OPS_ACT_MISH);
        STEPS_OF(OPS_ACT_ERF);
        STEPS_OF(OPS_ACT_EXP);
        STEPS_OF(OPS_ACT_LOG);
        STEPS_OF(OPS_ACT_SQRT);
    default: return 0;
    }
}

void chain_floats(const activation *act, const float *x, float *d, int64_t count) {
    for (int64_t i = chain_contiguous(act, &(chain_span){x, d, d, count, OPS_F32}); i < count;
         i += LANES)
        vf_store(d + i, chain_any(act, vf_load(x + i), vf_load(d + i)));
}

SIMD_INLINE void chain_vector(const chain_run *r, lanes_at at, bool has_slopes) {
    const act_backward_problem *p = r->problem;
    const int64_t *step = p->elements.loops[0].stride;
    vf x = load_lanes(at, r->data[DACT_X], step[DACT_X]),
       d = load_lanes(at, r->data[DACT_DY], step[DACT_DY]);
    if (has_slopes)
        d = if_positive(x, d, vf_mul(d, load_lanes(at, r->data[DACT_SLOPES], step[DACT_SLOPES])));
    else
        d = has_form_for_y(p) ? chain_from_y(&p->act, x, d) : chain_any(&p->act, x, d);
    store_gradient(at, r->data[DACT_DX], step[DACT_DX], d, p->accumulate, false);
}

static void chain(const chain_run *r) {
    const act_backward_problem *p = r->problem;
    const int64_t *step = p->elements.loops[0].stride;
    const void *slopes = r->data[DACT_SLOPES];
    bool contiguous = step[DACT_X] == 1 && step[DACT_DY] == 1 && step[DACT_DX] == 1;
    activation act = p->act;
    if (slopes && step[DACT_SLOPES] == 0)
        act.kind = OPS_ACT_LEAKY_RELU, act.slope = (float)ops_element_get(p->dtype, slopes, 0);
    const chain_span span = {r->data[DACT_X], r->data[DACT_DY],  r->data[DACT_DX], r->count,
                             p->dtype,        has_form_for_y(p), p->accumulate,    r->stream};
    int64_t i = contiguous ? chain_contiguous(&act, &span) : 0;
    for (; contiguous && step[DACT_SLOPES] == 1 && i <= r->count - LANES; i += LANES)
        chain_vector(r, whole_vector(p->dtype, i), true);
    for (; i < r->count; i += LANES)
        chain_vector(r, any_vector(p->dtype, i, r->count), slopes);
    if (r->stream)
        stream_fence();
}

static void slope_terms(const void *state, const int64_t *offset, const int64_t *step,
                        int64_t count, float *terms) {
    const launch *l = state;
    const ops_dtype dtype = ((const act_backward_problem *)l->problem)->dtype;
    const void *xs = float_at(dtype, l->data[DACT_X], offset[DACT_X]),
               *dys = float_at(dtype, l->data[DACT_DY], offset[DACT_DY]);
    for (int64_t i = 0; i < count; i += LANES) {
        vf x = load_run(dtype, xs, step[DACT_X], i, count - i),
           dy = load_run(dtype, dys, step[DACT_DY], i, count - i);
        vf_store(terms + i, if_positive(x, vf_zero(), vf_mul(x, dy)));
    }
}

const chain_kernels SIMD_NAME(chain_kernels) = {chain, slope_terms};
