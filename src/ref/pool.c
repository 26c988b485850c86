/* A piece is one element of y. */
#include "pool/pool.h"
#include "ref/reference.h"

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

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_pool_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0}, at[OPS_MAX_RANK] = {0}, count = 0, winner = 0;
    unravel(piece, args->y->rank, args->y->shape, index);
    box b = box_at(args, index);
    double largest = 0, sum = 0, magnitude = 0;
    for (int64_t tap = 0; tap < b.count; tap++) {
        if (!find_tap(args->x, &b, tap, at))
            continue;
        double value = ref_load(args->x, offset_of(args->x, at));
        if (count++ == 0 || value > largest || (isnan(value) && !isnan(largest)))
            largest = value, winner = number_of(args, at);
        sum += value;
        magnitude += isfinite(value) ? fabs(value) : 0;
    }
    if (args->indices)
        sink->emit(sink, POOL_INDICES, index, (bounded){(double)winner, 0});
    double divisor = (double)(args->divisor ? args->divisor : args->count_pad ? b.count : count);
    bounded average = {sum / divisor,
                       ref_sum_bound(&sink->numerics, magnitude, count) / fabs(divisor)};
    sink->emit(sink, POOL_Y, index, args->mode == OPS_POOL_MAX ? (bounded){largest, 0} : average);
}

const reference pool_reference = {.pieces = pieces, .compute = compute};
