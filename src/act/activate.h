/* The CPU kernel that applies an activation. */
#ifndef OPS_ACT_ACTIVATE_H
#define OPS_ACT_ACTIVATE_H

#include "act/activation.h"
#include "core/isa.h"

/* Contiguous elements, of f32, f16 or bf16. x is f32 or has the type of y, which may be x. */
typedef struct act_span {
    const void *x;
    void *y;
    ops_dtype x_type, y_type;
    int64_t count;
    bool stream; /* y is stored past the caches where its alignment allows */
} act_span;

typedef struct activate_kernels {
    /* y[i] = act(x[i]); y may be x. */
    void (*activate)(const activation *act, const float *x, float *y, int64_t count);
    /* The same for any types. */
    void (*convert)(const activation *act, act_span s);
    /* PReLU over dense rows of the span's length and of one type, with a slope for each column. */
    void (*prelu)(const void *slopes, act_span s, int64_t rows);
} activate_kernels;
SIMD_DECLARE(activate_kernels, activate_kernels);

#endif
