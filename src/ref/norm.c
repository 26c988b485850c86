/* All four norms. A piece is one group: a box of x with one mean and one variance.
 *
 * The bounds admit two passes, Welford's updates, and y as x * a + b. They do not admit the mean of
 * the squares less the square of the mean, whose error grows with the square of mean / deviation.
 */
#include "norm/norm.h"
#include "ref/activation.h"

#include <math.h>

typedef struct group {
    norm_call call;
    int64_t index[OPS_MAX_RANK]; /* in `mean` and its kin */
    int64_t start[OPS_MAX_RANK], shape[OPS_MAX_RANK], count;
    bounded mean, variance, inv_std;
} group;

static ops_tensor statistics_shape(const norm_call *c) {
    ops_tensor statistics;
    statistics_of(c, OPS_F32, &statistics);
    return statistics;
}

static int64_t pieces(const void *args) {
    norm_call c = norm_call_of(args);
    ops_tensor statistics = statistics_shape(&c);
    return ops_tensor_elements(&statistics);
}

static void find_box(group *g, int64_t piece) {
    const norm_call *c = &g->call;
    const ops_tensor *x = c->tensor[NORM_X], statistics = statistics_shape(c);
    unravel(piece, statistics.rank, statistics.shape, g->index);
    g->count = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        int own = c->kind == OPS_KIND_BATCHNORM ? axis - 1 : axis;
        bool is_cut = own >= 0 && own < statistics.rank;
        g->shape[axis] = x->shape[axis] / (is_cut ? statistics.shape[own] : 1);
        g->start[axis] = is_cut ? g->index[own] * g->shape[axis] : 0;
        g->count *= g->shape[axis];
    }
}

static double load(const group *g, int tensor, const int64_t *index, double absent) {
    const ops_tensor *t = g->call.tensor[tensor];
    bool per_channel = (tensor == NORM_SCALE || tensor == NORM_SHIFT) && !is_row_norm(g->call.kind);
    if (!t)
        return absent;
    if (tensor >= NORM_MEAN)
        return ref_load(t, offset_of(t, g->index));
    return ref_load(t,
                    ref_broadcast_offset(t, per_channel ? 2 : g->call.tensor[NORM_X]->rank, index));
}

/* The value that is normalized, and its index in x. */
static double load_member(const group *g, int64_t member, int64_t *index) {
    int rank = g->call.tensor[NORM_X]->rank;
    unravel(member, rank, g->shape, index);
    for (int axis = 0; axis < rank; axis++)
        index[axis] += g->start[axis];
    return load(g, NORM_X, index, 0) +
           (is_row_norm(g->call.kind) ? load(g, NORM_RESIDUAL, index, 0) : 0);
}

static void measure(group *g, const ops_numerics *numerics) {
    int64_t index[OPS_MAX_RANK] = {0};
    double count = (double)max64(g->count, 1), sum = 0, magnitude = 0, squares = 0;
    for (int64_t i = 0; i < g->count && g->call.kind != OPS_KIND_RMSNORM; i++) {
        double value = load_member(g, i, index);
        sum += value, magnitude += fabs(value);
    }
    g->mean = (bounded){sum / count, ref_sum_bound(numerics, magnitude / count, g->count)};
    for (int64_t i = 0; i < g->count; i++) {
        double deviation = load_member(g, i, index) - g->mean.value;
        squares += deviation * deviation;
    }
    double variance = squares / count;
    g->variance = (bounded){
        variance, ref_sum_bound(numerics, variance, g->count) + g->mean.bound * g->mean.bound +
                      4 * F32_ROUNDOFF * (variance + 2 * fabs(g->mean.value) * sqrt(variance))};
}

static void find_statistics(group *g, const ops_numerics *numerics) {
    if (g->call.training) {
        measure(g, numerics);
    } else {
        g->mean.value = load(g, NORM_RUNNING_MEAN, NULL, 0);
        g->variance.value = load(g, NORM_RUNNING_VAR, NULL, 0);
    }
    double value = 1 / sqrt(g->variance.value + g->call.epsilon);
    double largest = 1 / sqrt(fmax(g->variance.value - g->variance.bound, 0) + g->call.epsilon);
    double least = 1 / sqrt(g->variance.value + g->variance.bound + g->call.epsilon);
    g->inv_std = (bounded){value, fmax(largest - value, value - least) + 4 * F32_ROUNDOFF * value};
}

/* The statistics of a group that is not finite are not finite, but which of infinity and NaN they
 * are depends on the method. */
static void emit(const group *g, ref_sink *sink, int tensor, const int64_t *index, bounded result) {
    if (!isfinite(result.bound) || !isfinite(result.value))
        result.bound = tensor >= NORM_MEAN && !isfinite(result.value) ? INFINITY : 0;
    if (g->call.tensor[tensor])
        sink->emit(sink, g->call.operand[tensor], index, result);
}

static bounded blend(const group *g, int running, bounded batch, double correction) {
    double momentum = g->call.momentum, old = load(g, running, NULL, 0);
    if (g->count == 0)
        return (bounded){old, 0};
    double kept = (1 - momentum) * old, added = momentum * correction * batch.value;
    return (bounded){kept + added, momentum * correction * batch.bound +
                                       4 * F32_ROUNDOFF * (fabs(old) + fabs(added))};
}

static bounded normalize(const group *g, double x, const int64_t *index) {
    double scale = load(g, NORM_SCALE, index, 1), shift = load(g, NORM_SHIFT, index, 0);
    double residual = is_row_norm(g->call.kind) ? 0 : load(g, NORM_RESIDUAL, index, 0);
    double deviation = x - g->mean.value;
    double deviation_bound = g->mean.bound + 4 * F32_ROUNDOFF * (fabs(x) + fabs(g->mean.value));
    double scaled = deviation * g->inv_std.value * scale;
    double bound =
        fabs(scale) * (deviation_bound * g->inv_std.value + fabs(deviation) * g->inv_std.bound) +
        3 * F32_ROUNDOFF * (fabs(scaled) + fabs(shift) + fabs(residual));
    return ref_activate(&g->call.act, (bounded){scaled + shift + residual, bound});
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    group g = {.call = norm_call_of(args)};
    find_box(&g, piece);
    find_statistics(&g, &sink->numerics);
    double count = (double)g.count, correction = g.call.biased_var ? 1 : count / (count - 1);
    emit(&g, sink, NORM_MEAN, g.index, g.mean);
    emit(&g, sink, NORM_INV_STD, g.index, g.inv_std);
    emit(&g, sink, NORM_NEXT_MEAN, g.index, blend(&g, NORM_RUNNING_MEAN, g.mean, 1));
    emit(&g, sink, NORM_NEXT_VAR, g.index, blend(&g, NORM_RUNNING_VAR, g.variance, correction));
    for (int64_t i = 0; i < g.count; i++) {
        int64_t index[OPS_MAX_RANK] = {0};
        double x = load_member(&g, i, index);
        emit(&g, sink, NORM_Y, index, normalize(&g, x, index));
        emit(&g, sink, NORM_SUM, index, (bounded){x, F32_ROUNDOFF * fabs(x)});
    }
}

const reference norm_reference = {.pieces = pieces, .compute = compute};
