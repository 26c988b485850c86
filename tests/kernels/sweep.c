/* The CPU's default-mode functions against SLEEF's double-precision ones, over the whole f32 range.
 * It takes blocks of neighbouring numbers: every OPS_SWEEP_STRIDE-th, so that 1 takes all 2^32. */
#include "tests/support.h"

#include <ops/act.h>

#include <float.h>
#include <math.h>
#include <sleef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 128, BATCH = 32, DEFAULT_STRIDE = 8191 };

static double sigmoid(double x) {
    return 1 / (1 + Sleef_exp_u10(-x));
}

static double silu(double x) {
    return x * sigmoid(x);
}

static double gelu(double x) {
    return x * Sleef_erfc_u15(-x * M_SQRT1_2) / 2;
}

static double gelu_tanh(double x) {
    return x * sigmoid(sqrt(8 / M_PI) * (x + 0.044715 * x * x * x));
}

static double elu(double x) {
    return x > 0 ? x : Sleef_expm1_u10(x);
}

static double softplus(double x) {
    return (x > 0 ? x : 0) + Sleef_log1p_u10(Sleef_exp_u10(-fabs(x)));
}

static double mish(double x) {
    return x * Sleef_tanh_u10(softplus(x));
}

/* The error of y may be bound * 2^-24 * (|y| + gate * min(|x|, 8)) + floor. */
typedef struct function {
    const char *name;
    ops_activation act;
    double (*exact)(double);
    double bound, gate, floor;
} function;

/* Results that an underflowing exponential flushes to zero. */
#define FLUSHED 1e-36

/* The cast drops the `const` of the result, which Clang takes for part of the type. */
#define SLEEF(name) ((double (*)(double))Sleef_##name##_u10)

/* The table of docs/operators/activation.md. */
static const function functions[] = {
    {"sigmoid", OPS_ACT_SIGMOID, sigmoid, 6, 0, FLUSHED},
    {"tanh", OPS_ACT_TANH, SLEEF(tanh), 6, 0, FLT_TRUE_MIN},
    {"silu", OPS_ACT_SILU, silu, 6, 0, FLUSHED},
    {"gelu", OPS_ACT_GELU, gelu, 3, 1, FLT_TRUE_MIN},
    {"gelu_tanh", OPS_ACT_GELU_TANH, gelu_tanh, 3, 1, FLT_TRUE_MIN},
    {"elu", OPS_ACT_ELU, elu, 3, 0, FLT_TRUE_MIN},
    {"softplus", OPS_ACT_SOFTPLUS, softplus, 6, 0, FLUSHED},
    {"mish", OPS_ACT_MISH, mish, 9, 0, FLUSHED},
    {"erf", OPS_ACT_ERF, SLEEF(erf), 4, 0, FLT_TRUE_MIN},
    {"exp", OPS_ACT_EXP, SLEEF(exp), 4, 0, FLT_TRUE_MIN},
    {"log", OPS_ACT_LOG, SLEEF(log), 4, 0, 0},
};

typedef struct worst {
    double error; /* in the bound's units */
    float x, y;
} worst;

static inline void compare(const function *f, float x, float y, double exact, worst *so_far) {
    double unit = 0x1p-24 * (fabs(exact) + (fabsf(x) < 8 ? fabsf(x) : 8) * f->gate);
    double excess = fabs(y - exact) - f->floor;
    if (excess <= so_far->error * unit && isfinite(y) && isfinite(exact))
        return;
    if (y == (float)exact || (isnan(y) && isnan(exact)))
        return;
    *so_far = (worst){isfinite(excess) ? excess / unit : INFINITY, x, y};
}

/* A block of normal numbers is so narrow that a parabola through three exact values is far within
 * a roundoff of the rest, at a fraction of their cost. */
static void compare_block(const function *f, const float *x, const float *y, worst *so_far) {
    double step = (double)x[1] - x[0], middle = f->exact(x[BLOCK / 2]);
    double before = f->exact(x[0]) - middle, after = f->exact(x[0] + step * BLOCK) - middle;
    double slope = (after - before) / BLOCK, bend = (after + before) * 2 / (BLOCK * BLOCK);
    bool is_level =
        !isfinite(middle) && !isfinite(f->exact(x[0])) && !isfinite(f->exact(x[BLOCK - 1]));
    bool is_smooth = isnormal(x[0]) && (isfinite(bend) || is_level);
    if (is_level)
        slope = bend = 0;
    for (int i = 0; i < BLOCK; i++) {
        int t = i - BLOCK / 2;
        compare(f, x[i], y[i], is_smooth ? middle + t * (slope + t * bend) : f->exact(x[i]),
                so_far);
    }
}

static worst sweep(ops_context *serial, const function *f, uint64_t stride) {
    static float x[BATCH][BLOCK], y[BATCH][BLOCK];
    ops_tensor in = ops_tensor_matrix(OPS_F32, x, BATCH, BLOCK),
               out = ops_tensor_matrix(OPS_F32, y, BATCH, BLOCK);
    ops_act_args args = ops_act_defaults();
    args.act = f->act, args.x = &in, args.y = &out;
    worst found = {0};
    for (uint64_t first = 0; first <= UINT32_MAX;) {
        for (int b = 0; b < BATCH; b++, first += stride * BLOCK)
            for (int i = 0; i < BLOCK; i++)
                memcpy(&x[b][i], &(uint32_t){(uint32_t)first + (uint32_t)i}, sizeof(float));
        MUST(succeeded(serial, ops_act(serial, &args)));
        for (int b = 0; b < BATCH; b++)
            compare_block(f, x[b], y[b], &found);
    }
    return found;
}

TEST(default_functions_keep_their_bounds) {
    if (testing_cuda())
        skip();
    const char *text = getenv("OPS_SWEEP_STRIDE"), *only = getenv("OPS_SWEEP_FUNCTION");
    uint64_t stride = text ? strtoull(text, NULL, 10) : DEFAULT_STRIDE;
    assert_in_range(stride, 1, DEFAULT_STRIDE);
    ops_context_options options = test_options();
    options.threads = 1;
    ops_context *serial;
    MUST(succeeded(NULL, ops_context_create(&options, &serial)));
    int failures = 0;
    for (const function *f = functions; f < functions + LENGTH(functions); f++) {
        if (only && strcmp(only, f->name) != 0)
            continue;
        worst w = sweep(serial, f, stride);
        printf("%-9s error %.2f of %g, at %.9g -> %.9g\n", f->name, w.error, f->bound, w.x, w.y);
        fflush(stdout);
        failures += !(w.error <= f->bound);
    }
    ops_context_destroy(serial);
    assert_int_equal(failures, 0);
}
