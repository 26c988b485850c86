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
    case OPS_ACT_PRELU: /* the caller applies the element's slope */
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

static double exact_derivative(const activation *act, double x) {
    const double cubic = 0.044715, flat = 1e3; /* where every gate has reached its limit */
    if (act->kind == OPS_ACT_SILU || act->kind == OPS_ACT_GELU || act->kind == OPS_ACT_GELU_TANH ||
        act->kind == OPS_ACT_MISH)
        x = clamp(x, -flat, flat);
    switch (act->kind) {
    case OPS_ACT_NONE: return 1;
    case OPS_ACT_RELU: return !(x <= 0);
    case OPS_ACT_CLAMP: return !(x <= act->low || x >= act->high);
    case OPS_ACT_PRELU:
    case OPS_ACT_LEAKY_RELU: return x > 0 ? 1 : act->slope;
    case OPS_ACT_SIGMOID: return sigmoid(x) * sigmoid(-x);
    case OPS_ACT_TANH: return 1 / (cosh(x) * cosh(x));
    case OPS_ACT_SILU: return sigmoid(x) * (1 + x * sigmoid(-x));
    case OPS_ACT_HARD_SWISH: return x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5;
    case OPS_ACT_GELU: return erfc(-x / sqrt(2)) / 2 + x * exp(-x * x / 2) / sqrt(2 * M_PI);
    case OPS_ACT_GELU_TANH: {
        double z = sqrt(8 / M_PI) * (x + cubic * x * x * x);
        return sigmoid(z) * (1 + x * sigmoid(-z) * sqrt(8 / M_PI) * (1 + 3 * cubic * x * x));
    }
    case OPS_ACT_ELU: return x > 0 ? 1 : act->elu_alpha * exp(x);
    case OPS_ACT_HARD_SIGMOID: {
        double line = act->gate_slope * x + act->gate_offset;
        return line <= 0 || line >= 1 ? 0 : act->gate_slope;
    }
    case OPS_ACT_SOFTPLUS: return sigmoid(act->softplus_beta * x);
    case OPS_ACT_MISH: return tanh(softplus(x)) + x * sigmoid(x) / pow(cosh(softplus(x)), 2);
    case OPS_ACT_ERF: return 2 / sqrt(M_PI) * exp(-x * x);
    case OPS_ACT_EXP: return exp(x);
    case OPS_ACT_LOG: return 1 / x;
    case OPS_ACT_SQRT: return 0.5 / sqrt(x);
    }
    return NAN;
}

/* The error that computing d = act'(x) in f32 may add. The usual forms of the sigmoid-shaped
 * functions have a factor of 1 - gate, so their errors are absolute, and x magnifies them. At an
 * infinite x that product may be NaN, as in PyTorch. */
static double derivative_error(const activation *act, double x, double d) {
    switch (act->kind) {
    case OPS_ACT_SIGMOID:
    case OPS_ACT_HARD_SWISH: return 4 * F32_ROUNDOFF;
    case OPS_ACT_TANH: return 16 * F32_ROUNDOFF;
    case OPS_ACT_SILU:
    case OPS_ACT_GELU:
    case OPS_ACT_GELU_TANH:
    case OPS_ACT_MISH: return isinf(x) ? INFINITY : (8 + 4 * fmin(fabs(x), 20)) * F32_ROUNDOFF;
    case OPS_ACT_SOFTPLUS:
        return (8 + clamp(-act->softplus_beta * x, 0, 128)) * F32_ROUNDOFF * d + UNDERFLOW;
    case OPS_ACT_ERF: return (8 + fmin(x * x, 128)) * F32_ROUNDOFF * d + UNDERFLOW;
    case OPS_ACT_ELU:
    case OPS_ACT_EXP:
    case OPS_ACT_LOG:
    case OPS_ACT_SQRT: return 8 * F32_ROUNDOFF * fabs(d) + UNDERFLOW;
    default: return 0;
    }
}

bounded ref_derivative(const activation *act, bounded x) {
    double d = exact_derivative(act, x.value), change = 0;
    if (act->kind == OPS_ACT_HARD_SIGMOID) /* its line is rounded before it meets the limits */
        x.bound +=
            2 * F32_ROUNDOFF * (fabs(x.value) + fabs((double)act->gate_offset / act->gate_slope));
    for (int side = -1; side <= 1 && x.bound > 0 && isfinite(x.value); side += 2)
        change = fmax(change, fabs(exact_derivative(act, x.value + side * x.bound) - d));
    return (bounded){d, change + derivative_error(act, x.value, d)};
}

bounded ref_derivative_from_y(const activation *act, double y) {
    double d;
    switch (act->kind) {
    case OPS_ACT_SIGMOID: d = y * (1 - y); break;
    case OPS_ACT_TANH: return (bounded){1 - y * y, 2 * F32_ROUNDOFF * (1 + y * y)};
    case OPS_ACT_ELU: d = y > 0 ? 1 : y + act->elu_alpha; break;
    case OPS_ACT_HARD_SIGMOID: return (bounded){y <= 0 || y >= 1 ? 0 : act->gate_slope, 0};
    case OPS_ACT_EXP: return (bounded){y, 0};
    case OPS_ACT_SQRT: d = 0.5 / y; break;
    default: return (bounded){exact_derivative(act, y), 0};
    }
    return (bounded){d, 4 * F32_ROUNDOFF * fabs(d) + UNDERFLOW};
}

bounded ref_chain(const activation *act, bounded derivative, double dy) {
    bool is_flat = is_clamp(act) || act->kind == OPS_ACT_HARD_SIGMOID;
    if (is_flat && derivative.value == 0 && derivative.bound == 0)
        return (bounded){0, 0};
    double dx = derivative.value * dy;
    double rounding = is_clamp(act) ? 0 : F32_ROUNDOFF * fabs(dx) + UNDERFLOW;
    return (bounded){dx, fabs(dy) * derivative.bound + rounding};
}
