/* A piece is one element of y, or of the gradient dx. */
#include "pool/backward.h"
#include "ref/gradient.h"

#include <math.h>

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_pool_args *)args)->y);
}

/* A window with its padding, by axis of x. */
typedef struct box {
    int64_t start[OPS_MAX_RANK], taps[OPS_MAX_RANK], step[OPS_MAX_RANK];
    int64_t count;
} box;

static box box_at(const ops_pool_args *args, const int64_t *index) {
    box b = {{index[0], index[1]}, {1, 1}, {0}, 1};
    for (int axis = 2; axis < args->x->rank; axis++) {
        int64_t in = args->x->shape[axis], out = args->y->shape[axis], at = index[axis];
        if (args->adaptive) {
            b.start[axis] = at * in / out;
            b.taps[axis] = ((at + 1) * in + out - 1) / out - b.start[axis];
            b.step[axis] = 1;
        } else {
            b.start[axis] = at * args->stride[axis - 2] - args->pad_before[axis - 2];
            b.step[axis] = args->dilation[axis - 2];
            int64_t last = in + args->pad_after[axis - 2] - 1; /* beyond it is overhang */
            b.taps[axis] = min64(args->kernel[axis - 2], (last - b.start[axis]) / b.step[axis] + 1);
        }
        b.count *= b.taps[axis];
    }
    return b;
}

/* The index in x of a tap; false if that is padding. */
static bool find_tap(const ops_tensor *x, const box *b, int64_t tap, int64_t *at) {
    bool inside = true;
    unravel(tap, x->rank, b->taps, at);
    for (int axis = 0; axis < x->rank; axis++) {
        at[axis] = b->start[axis] + at[axis] * b->step[axis];
        inside = inside && at[axis] >= 0 && at[axis] < x->shape[axis];
    }
    return inside;
}

static int64_t number_of(const ops_pool_args *args, const int64_t *at) {
    const ops_tensor *x = args->x;
    int64_t number = args->indexing == OPS_INDEX_PLANE ? 0 : at[0] * x->shape[1] + at[1];
    for (int i = 2; i < x->rank; i++) {
        int axis = args->indexing == OPS_INDEX_COLUMN_MAJOR ? x->rank + 1 - i : i;
        number = number * x->shape[axis] + at[axis];
    }
    return number;
}

/* What a window holds. Sums are of the elements less the zero point. */
typedef struct contents {
    double largest, sum, magnitude, divisor;
    int64_t count, winner;
} contents;

static contents read_window(const ops_pool_args *args, const int64_t *index, double zero_point) {
    box b = box_at(args, index);
    contents c = {0};
    int64_t at[OPS_MAX_RANK] = {0};
    for (int64_t tap = 0; tap < b.count; tap++) {
        if (!find_tap(args->x, &b, tap, at))
            continue;
        double value = ref_element(args->x, at);
        if (c.count++ == 0 || value > c.largest || (isnan(value) && !isnan(c.largest)))
            c.largest = value, c.winner = number_of(args, at);
        c.sum += value - zero_point;
        c.magnitude += isfinite(value) ? fabs(value) : 0;
    }
    c.divisor = (double)(args->divisor ? args->divisor : args->count_pad ? b.count : c.count);
    return c;
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_pool_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, args->y->rank, args->y->shape, index);
    double zero_point = args->zero_point ? ref_load(args->zero_point, 0) : 0;
    contents c = read_window(args, index, zero_point);
    if (args->indices)
        sink->emit(sink, POOL_INDICES, index, (bounded){(double)c.winner, 0});
    bounded y = {c.largest, 0};
    if (args->mode == OPS_POOL_AVERAGE && is_float(args->y->dtype))
        y = (bounded){c.sum / c.divisor,
                      ref_sum_bound(&sink->numerics, c.magnitude, c.count) / fabs(c.divisor)};
    else if (args->mode == OPS_POOL_AVERAGE)
        y.value = round_to_dtype(args->y->dtype, nearbyint(c.sum / c.divisor) + zero_point);
    sink->emit(sink, POOL_Y, index, y);
}

const reference pool_reference = {.pieces = pieces, .compute = compute};

static int64_t backward_pieces(const void *args) {
    return ops_tensor_elements(((const ops_pool_backward_args *)args)->dx);
}

/* Windows among which are all that hold the element at `index`. */
static ref_box windows_near(const ops_pool_args *args, const int64_t *index) {
    ref_box near = {args->x->rank, {index[0], index[1]}, {1, 1}, 1};
    for (int axis = 2; axis < near.rank; axis++) {
        int64_t in = args->x->shape[axis], out = args->y->shape[axis], at = index[axis];
        int64_t first = at * out / in, last = (at + 1) * out / in;
        if (!args->adaptive) {
            int64_t reach = (args->kernel[axis - 2] - 1) * args->dilation[axis - 2];
            at += args->pad_before[axis - 2];
            first = (at - reach) / args->stride[axis - 2], last = at / args->stride[axis - 2];
        }
        near.start[axis] = max64(first, 0);
        near.count *= near.shape[axis] = max64(min64(last + 1, out) - near.start[axis], 0);
    }
    return near;
}

static bool holds(const box *b, int rank, const int64_t *index) {
    for (int axis = 2; axis < rank; axis++) {
        int64_t apart = index[axis] - b->start[axis];
        if (apart < 0 || apart % b->step[axis] || apart / b->step[axis] >= b->taps[axis])
            return false;
    }
    return true;
}

static double divisor_of(const ops_pool_args *args, const box *b) {
    double count = 1;
    for (int axis = 2; axis < args->x->rank; axis++) {
        int64_t last = floor_div(args->x->shape[axis] - 1 - b->start[axis], b->step[axis]);
        count *= (double)(min64(b->taps[axis], last + 1) -
                          max64(ceil_div(-b->start[axis], b->step[axis]), 0));
    }
    return args->divisor ? args->divisor : args->count_pad ? (double)b->count : count;
}

/* The memo saves reading a large window again for each of its elements. */
static double winner_of(const ops_pool_args *args, const int64_t *window, ref_sink *sink) {
    if (args->indices)
        return ref_element(args->indices, window);
    ops_tensor dense = ops_tensor_dense(OPS_F32, NULL, args->y->rank, args->y->shape);
    int64_t key = offset_of(&dense, window) + 1;
    if (sink->memo.key != key)
        sink->memo.key = key, sink->memo.value = (double)read_window(args, window, 0).winner;
    return sink->memo.value;
}

static void compute_backward(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_pool_backward_args *args = untyped;
    ops_pool_args forward = pool_forward_of(args);
    forward.x = args->x ? args->x : args->dx;
    int64_t index[OPS_MAX_RANK] = {0}, window[OPS_MAX_RANK] = {0};
    unravel(piece, args->dx->rank, args->dx->shape, index);
    ref_box near = windows_near(&forward, index);
    ref_sum sum = {0};
    for (int64_t i = 0; i < near.count; i++) {
        ref_index_in_box(&near, i, window);
        box b = box_at(&forward, window);
        if (!holds(&b, forward.x->rank, index))
            continue;
        double dy = ref_element(args->dy, window), share = dy / divisor_of(&forward, &b);
        if (args->mode == OPS_POOL_AVERAGE)
            ref_add(&sum, (bounded){share, 4 * F32_ROUNDOFF * fabs(share)});
        else if (winner_of(&forward, window, sink) == (double)number_of(&forward, index))
            ref_add(&sum, (bounded){dy, 0});
    }
    ref_emit_gradient(sink, (ref_gradient){args->dx, DPOOL_DX, args->accumulate}, index,
                      ref_total(&sum, &sink->numerics));
}

const reference pool_backward_reference = {.pieces = backward_pieces, .compute = compute_backward};
