/* Copy, fill, gather and binary. A piece is one element of y. */
#include "tensor/elementwise.h"
#include "ref/reference.h"

#include <math.h>

/* CUDA's powf() is within 4 units in the last place. */
enum { POWER_ROUNDOFFS = 8 };

static double broadcast_value(const ops_tensor *x, const ops_tensor *y, const int64_t *index) {
    return ref_load(x, ref_broadcast_offset(x, y->rank, index));
}

static int64_t copy_pieces(const void *args) {
    return ops_tensor_elements(((const ops_copy_args *)args)->y);
}

static void copy(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_copy_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    sink->emit(sink, 1, index, (bounded){broadcast_value(args->x, args->y, index), 0});
}

const reference copy_reference = {copy_pieces, copy};

static int64_t fill_pieces(const void *args) {
    return ops_tensor_elements(((const ops_fill_args *)args)->y);
}

static void fill(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_fill_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    sink->emit(sink, 0, index, (bounded){args->value, 0});
}

const reference fill_reference = {fill_pieces, fill};

static int64_t gather_pieces(const void *args) {
    return ops_tensor_elements(((const ops_gather_args *)args)->y);
}

static void gather(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_gather_args *args = untyped;
    const ops_tensor *x = args->x, *indices = args->indices;
    int axis = args->axis < 0 ? args->axis + x->rank : args->axis;
    int64_t index[OPS_MAX_RANK] = {0}, source[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    double row = ref_load(indices, offset_of(indices, index + axis)), value = 0;
    row += row < 0 ? (double)x->shape[axis] : 0;
    if (row >= 0 && row < (double)x->shape[axis]) {
        for (int i = 0; i < x->rank; i++)
            source[i] = i == axis ? (int64_t)row : index[i < axis ? i : i - 1 + indices->rank];
        value = ref_load(x, offset_of(x, source));
    }
    sink->emit(sink, RESULT, index, (bounded){value, 0});
}

const reference gather_reference = {gather_pieces, gather};

static int64_t binary_pieces(const void *args) {
    return ops_tensor_elements(((const ops_binary_args *)args)->y);
}

static double apply(ops_binary_fn fn, double a, double b) {
    switch (fn) {
    case OPS_BINARY_ADD: return a + b;
    case OPS_BINARY_SUB: return a - b;
    case OPS_BINARY_MUL: return a * b;
    case OPS_BINARY_DIV: return a / b;
    case OPS_BINARY_MIN: return a < b || isnan(a) ? a : b;
    case OPS_BINARY_MAX: return a > b || isnan(a) ? a : b;
    default: return pow(a, b);
    }
}

static void binary(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_binary_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    double value = apply(args->fn, broadcast_value(args->a, args->y, index),
                         broadcast_value(args->b, args->y, index));
    /* A narrower y is rounded to f32 first. */
    int roundoffs = args->fn == OPS_BINARY_POW ? POWER_ROUNDOFFS : args->y->dtype != OPS_F32;
    double bound = isfinite(value) ? roundoffs * F32_ROUNDOFF * fmax(fabs(value), 0x1p-126) : 0;
    sink->emit(sink, RESULT, index, (bounded){value, bound});
}

const reference binary_reference = {binary_pieces, binary};
