#include "ref/activation.h"

#include <math.h>

/* Below this, results of exponentials may be flushed to zero. */
#define UNDERFLOW 1e-35

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double clamp(double x, double low, double high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

static double exact(const activation *act, double x) {
    switch (act->kind) {
    case OPS_ACT_NONE: return x;
    case OPS_ACT_RELU: return clamp(x, 0, INFINITY);
    case OPS_ACT_CLAMP: return clamp(x, act->low, act->high);
    case OPS_ACT_PRELU: /* the caller sets the element's slope */
    case OPS_ACT_LEAKY_RELU: return x > 0 ? x : act->slope * x;
    case OPS_ACT_SIGMOID: return sigmoid(x);
    case OPS_ACT_TANH: return tanh(x);
    case OPS_ACT_SILU: return x * sigmoid(x);
    case OPS_ACT_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
    case OPS_ACT_GELU: return x * erfc(-x / sqrt(2)) / 2;
    case OPS_ACT_GELU_TANH: return x * sigmoid(sqrt(8 / M_PI) * (x + 0.044715 * x * x * x));
    case OPS_ACT_ELU: return x > 0 ? x : act->elu_alpha * expm1(x);
    case OPS_ACT_HARD_SIGMOID: return clamp(act->gate_slope * x + act->gate_offset, 0, 1);
    case OPS_ACT_SOFTPLUS: return softplus(act->softplus_beta * x) / act->softplus_beta;
    case OPS_ACT_MISH: return x * tanh(softplus(x));
    case OPS_ACT_ERF: return erf(x);
    case OPS_ACT_EXP: return exp(x);
    case OPS_ACT_LOG: return log(x);
    case OPS_ACT_SQRT: return sqrt(x);
    }
    return NAN;
}

/* The largest slope of a function that can be fused. The others get exact inputs. */
static double steepness(const activation *act) {
    switch (act->kind) {
    case OPS_ACT_LEAKY_RELU: return fmax(1, fabs((double)act->slope));
    case OPS_ACT_SIGMOID: return 0.25;
    case OPS_ACT_SILU: return 1.1;
    case OPS_ACT_HARD_SWISH: return 1.5;
    case OPS_ACT_GELU:
    case OPS_ACT_GELU_TANH: return 1.13;
    default: return 1;
    }
}

/* The error that computing y = act(x) in f32 may add. A function of the form x * gate(x) is allowed
 * an absolute error in its gate, since 1 + erf(x) cancels for negative x. */
static double own_error(const activation *act, double x, double y) {
    switch (act->kind) {
    case OPS_ACT_PRELU:
    case OPS_ACT_SQRT:
    case OPS_ACT_LEAKY_RELU: return F32_ROUNDOFF * fabs(y);
    case OPS_ACT_HARD_SIGMOID: return 2 * F32_ROUNDOFF * (y + fabs((double)act->gate_offset));
    case OPS_ACT_SOFTPLUS: /* the exponential magnifies the rounding of beta * x */
        return (8 + clamp(-act->softplus_beta * x, 0, 128)) * F32_ROUNDOFF * y +
               UNDERFLOW / act->softplus_beta;
    case OPS_ACT_MISH: return 12 * F32_ROUNDOFF * fabs(y) + UNDERFLOW;
    case OPS_ACT_ELU:
    case OPS_ACT_ERF:
    case OPS_ACT_EXP:
    case OPS_ACT_LOG:
    case OPS_ACT_SIGMOID:
    case OPS_ACT_TANH:
    case OPS_ACT_SILU: return 8 * F32_ROUNDOFF * fabs(y) + UNDERFLOW;
    case OPS_ACT_HARD_SWISH:
    case OPS_ACT_GELU:
    case OPS_ACT_GELU_TANH: return 4 * F32_ROUNDOFF * (fabs(y) + fmin(fabs(x), 8)) + UNDERFLOW;
    default: return 0;
    }
}

bounded ref_activate(const activation *act, bounded x) {
    double y = exact(act, x.value);
    return (bounded){y, steepness(act) * x.bound + (isfinite(y) ? own_error(act, x.value, y) : 0)};
}
