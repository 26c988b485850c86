/* A piece is one element, or with dynamic scales all the elements that share one.
 *
 * Quantizing is a step function, so no bound could make up for another rounding of the quotient.
 * Each operation is therefore rounded to f32, as the header says, and results must be exact. */
#include "quantize/quantize.h"
#include "ref/reference.h"

#include <math.h>

static double in_f32(double value) {
    return round_to_dtype(OPS_F32, value);
}

/* An axis that no tensor uses need not exist. */
static int axis_of(const ops_quantize_args *args) {
    int axis = args->axis < 0 ? args->axis + args->x->rank : args->axis;
    return axis >= 0 && axis < args->x->rank ? axis : 0;
}

static double parameter_at(const ops_quantize_args *args, const ops_tensor *given,
                           const int64_t *index) {
    if (!given)
        return 0;
    ops_tensor full = parameter_like(given, args->x->rank, axis_of(args));
    int64_t offset = 0;
    for (int axis = 0; axis < full.rank; axis++)
        offset += index[axis] / (axis == axis_of(args) ? max64(args->group_size, 1) : 1) *
                  full.strides[axis];
    return ref_load(given, offset);
}

static double x_at(const ops_quantize_args *args, const int64_t *index) {
    return ref_load(args->x, offset_of(args->x, index));
}

static void emit_quantized(const ops_quantize_args *args, const int64_t *index, double scale,
                           double zero, ref_sink *sink) {
    const double fp8_overflow = 464;
    double steps = in_f32(x_at(args, index) / scale), y;
    if (args->y->dtype == OPS_F8_E4M3)
        y = in_f32(steps + zero), y = !args->saturate && fabs(y) > fp8_overflow ? NAN : y;
    else
        y = (isnan(steps) ? 0 : nearbyint(steps)) + zero;
    sink->emit(sink, QUANTIZE_Y, index, (bounded){round_to_dtype(args->y->dtype, y), 0});
}

/* The elements that share a dynamic scale. */
typedef struct box {
    int64_t first[OPS_MAX_RANK];
    ops_tensor extent;
} box;

static box box_of(const ops_quantize_args *args, int64_t piece) {
    const ops_tensor *x = args->x;
    ops_tensor scales = parameter_like(args->dynamic_scale, x->rank, axis_of(args));
    box b = {.extent = *x};
    unravel(piece, x->rank, scales.shape, b.first);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t group = axis == axis_of(args) ? max64(args->group_size, 1) : 1;
        b.first[axis] *= group;
        if (scales.shape[axis] > 1)
            b.extent.shape[axis] = min64(group, x->shape[axis] - b.first[axis]);
    }
    return b;
}

static void index_in(const box *b, int64_t position, int64_t *index) {
    unravel(position, b->extent.rank, b->extent.shape, index);
    for (int axis = 0; axis < b->extent.rank; axis++)
        index[axis] += b->first[axis];
}

static double dynamic_scale(const ops_quantize_args *args, double low, double high) {
    const dtype_facts *y = &dtypes[args->y->dtype];
    double steps = y->highest - y->lowest, span = in_f32(high - low);
    double scale = !args->dynamic_zero_point ? (isnan(low) ? low : fmax(-low, high)) / y->highest
                   : isinf(span)             ? in_f32(high / steps) - in_f32(low / steps)
                                             : span / steps;
    scale = round_to_dtype(args->dynamic_scale->dtype, in_f32(scale));
    return scale == 0 ? 1 : scale;
}

static void compute_dynamic(const ops_quantize_args *args, int64_t piece, ref_sink *sink) {
    box b = box_of(args, piece);
    int64_t index[OPS_MAX_RANK] = {0}, count = ops_tensor_elements(&b.extent);
    double low = 0, high = 0, zero = 0;
    for (int64_t i = 0; i < count; i++) {
        index_in(&b, i, index);
        double x = x_at(args, index);
        low = x < low || isnan(x) ? x : low, high = x > high ? x : high;
    }
    double scale = dynamic_scale(args, low, high);
    unravel(piece, args->dynamic_scale->rank, args->dynamic_scale->shape, index);
    sink->emit(sink, QUANTIZE_DYNAMIC_SCALE, index, (bounded){scale, 0});
    if (args->dynamic_zero_point) {
        zero = in_f32(dtypes[args->y->dtype].lowest - in_f32(low / scale));
        zero = isnan(zero) ? 0 : round_to_dtype(args->y->dtype, zero);
        sink->emit(sink, QUANTIZE_DYNAMIC_ZERO, index, (bounded){zero, 0});
    }
    for (int64_t i = 0; i < count; i++) {
        index_in(&b, i, index);
        emit_quantized(args, index, scale, zero, sink);
    }
}

static int64_t pieces(const void *untyped) {
    const ops_quantize_args args = as_quantize_args(untyped);
    return ops_tensor_elements(args.dynamic_scale ? args.dynamic_scale : args.y);
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_quantize_args args = as_quantize_args(untyped);
    if (args.dynamic_scale) {
        compute_dynamic(&args, piece, sink);
        return;
    }
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args.x->rank, args.x->shape, index);
    double scale = parameter_at(&args, args.scale, index);
    double zero = parameter_at(&args, args.zero_point, index);
    if (args.kind == OPS_KIND_QUANTIZE) {
        emit_quantized(&args, index, scale, zero, sink);
        return;
    }
    /* Only an s32 and a difference with a float zero point can be rounded before the product. */
    double x = x_at(&args, index), y = (x - zero) * scale;
    double bound =
        F32_ROUNDOFF *
        (2 * fabs(y) + (args.x->dtype == OPS_S32 ? (fabs(x) + fabs(zero)) * fabs(scale) : 0));
    sink->emit(sink, QUANTIZE_Y, index, (bounded){y, isfinite(bound) ? bound : 0});
}

const reference quantize_reference = {pieces, compute}, dequantize_reference = {pieces, compute};
