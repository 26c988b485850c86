/* Quantizing and dequantizing as solvers on every device see them. */
#ifndef OPS_QUANTIZE_QUANTIZE_H
#define OPS_QUANTIZE_QUANTIZE_H

#include <ops/quantize.h>

#include "core/nest.h"
#include "core/solver.h"

/* Dequantizing has the first four. */
enum {
    QUANTIZE_X,
    QUANTIZE_Y,
    QUANTIZE_SCALE,
    QUANTIZE_ZERO,
    QUANTIZE_DYNAMIC_SCALE,
    QUANTIZE_DYNAMIC_ZERO,
    QUANTIZE_OPERANDS
};

/* The tensors of the nests: the first four operands, with dynamic parameters in the places of
 * given ones, and then two that are only counts. */
enum {
    QUANTIZE_NUMBER = QUANTIZE_ZERO + 1, /* which dynamic scale, in row-major order */
    QUANTIZE_ALONG,                      /* the index along the axis of the groups */
    QUANTIZE_STRIDED
};

typedef struct quantize_problem {
    ops_dtype dtype[QUANTIZE_NUMBER]; /* 0 for an absent zero point */
    bool dequantizes, dynamic, saturates;
    int64_t group_size;                     /* 1 without groups */
    int64_t group_stride[QUANTIZE_STRIDED]; /* on that axis; `elements` has 0 for these */
    nest elements;                          /* a line is its innermost loop */
    nest parameters;                        /* over the dynamic scales */
} quantize_problem;

/* The data of one of the nests' tensors. */
static inline void *quantize_data(const launch *l, int tensor) {
    bool moved = ((const quantize_problem *)l->problem)->dynamic && tensor >= QUANTIZE_SCALE;
    return l->data[moved ? tensor + QUANTIZE_DYNAMIC_SCALE - QUANTIZE_SCALE : tensor];
}

static inline bool lines_have_groups(const quantize_problem *p) {
    return p->elements.loops[0].stride[QUANTIZE_ALONG] != 0;
}

/* If each dynamic scale belongs to one line, or to one group of it, the length of those runs (the
 * last of a line may be shorter). Otherwise 0. */
int64_t run_of_a_scale(const quantize_problem *p);

/* The bytes that a call moves. */
double quantize_bytes(const quantize_problem *p);

/* How far some values reach from 0, as the bits of two floats that are not negative. So the larger
 * integer is the larger value, and NaN is the largest. Zeros are an empty set. */
typedef struct reach {
    uint32_t below, above;
} reach;

const char *refuse_unless_runs(const request *r);
ops_status check_quantize_types(const void *untyped);

/* A scale or zero point with x's rank, as it broadcasts. */
ops_tensor parameter_like(const ops_tensor *parameter, int rank, int axis);

/* Dequantizing's arguments are quantizing's without the dynamic ones. */
ops_quantize_args as_quantize_args(const void *args);

extern const solver_list quantize_cpu_solvers, quantize_cuda_solvers;
extern const solver_list dequantize_cpu_solvers, dequantize_cuda_solvers;
extern const struct case_syntax quantize_syntax, dequantize_syntax;
extern const struct reference quantize_reference, dequantize_reference;

#endif
