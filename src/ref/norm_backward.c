/* The gradients of all four norms. The first pieces are the groups, each with its part of dx. Each
 * element of a gradient that is summed over a broadcast is one more. */
#include "norm/backward.h"
#include "ref/activation.h"
#include "ref/gradient.h"

static const int other_gradients[] = {DNORM_DSCALE, DNORM_DSHIFT, DNORM_DRESIDUAL};

typedef struct job {
    dnorm_call call;
    const ops_tensor *x;
    ops_tensor statistics;
    bool rows;
    ref_sink *sink;
} job;

static job job_of(const void *args, ref_sink *sink) {
    job j = {.call = dnorm_call_of(args), .sink = sink};
    j.x = j.call.tensor[DNORM_X], j.rows = is_row_norm(j.call.forward.kind);
    statistics_of(&j.call.forward, OPS_F32, &j.statistics);
    return j;
}

/* Whether a tensor has an element for each of x's, so that the groups' pieces emit it. */
static bool is_whole(const job *j, int tensor) {
    const ops_tensor *t = j->call.tensor[tensor];
    return t && tensor < DNORM_IMAGES && same_shape(t, j->x);
}

static int64_t pieces_of(const job *j, int tensor) {
    const ops_tensor *t = j->call.tensor[tensor];
    return t && !is_whole(j, tensor) ? ops_tensor_elements(t) : 0;
}

static int64_t pieces(const void *args) {
    job j = job_of(args, NULL);
    int64_t count = ops_tensor_elements(&j.statistics);
    for (int i = 0; i < COUNT_OF(other_gradients); i++)
        count += pieces_of(&j, other_gradients[i]);
    return count;
}

/* The index in the statistics of the group of x's element at `index`. */
static void find_group(const job *j, const int64_t *index, int64_t *group) {
    int skipped = j->call.forward.kind == OPS_KIND_BATCHNORM;
    for (int axis = 0; axis < j->statistics.rank; axis++)
        group[axis] =
            index[axis + skipped] * j->statistics.shape[axis] / j->x->shape[axis + skipped];
}

static ref_box members_of(const job *j, const int64_t *group) {
    ref_box box = {.rank = j->x->rank, .count = 1};
    for (int axis = 0; axis < box.rank; axis++) {
        int own = j->call.forward.kind == OPS_KIND_BATCHNORM ? axis - 1 : axis;
        bool is_cut = own >= 0 && own < j->statistics.rank;
        box.count *= box.shape[axis] = j->x->shape[axis] / (is_cut ? j->statistics.shape[own] : 1);
        box.start[axis] = is_cut ? group[own] * box.shape[axis] : 0;
    }
    return box;
}

static double load(const job *j, int tensor, const int64_t *index, double absent) {
    const ops_tensor *t = j->call.tensor[tensor];
    int rank = tensor >= DNORM_IMAGES && !j->rows ? 2 : j->x->rank;
    return t ? ref_load(t, ref_broadcast_offset(t, rank, index)) : absent;
}

typedef struct element {
    bounded inv_std, normal, dz, g;
} element;

/* The bound of `normal` admits x * a + b. */
static element element_at(const job *j, const int64_t *index) {
    const norm_call *forward = &j->call.forward;
    const ops_tensor *const *has = j->call.tensor;
    int64_t group[OPS_MAX_RANK] = {0};
    find_group(j, index, group);
    double mean = has[DNORM_MEAN] ? ref_element(has[DNORM_MEAN], group) : 0;
    element e = {.inv_std.value = ref_element(has[DNORM_INV_STD], group)};
    if (!forward->training)
        e.inv_std.value = 1 / sqrt(e.inv_std.value + forward->epsilon);
    e.inv_std.bound = 4 * F32_ROUNDOFF * fabs(e.inv_std.value);

    double residual = load(j, DNORM_RESIDUAL, index, 0), shift = load(j, DNORM_SHIFT, index, 0);
    double x = load(j, DNORM_X, index, 0) + (j->rows ? residual : 0);
    bounded scale = {load(j, DNORM_SCALE, index, 1), 0};
    e.normal =
        ref_product((bounded){x - mean, 2 * F32_ROUNDOFF * (fabs(x) + fabs(mean))}, e.inv_std);
    bounded z = ref_product(e.normal, scale);
    z.bound += 2 * F32_ROUNDOFF * (fabs(z.value) + fabs(shift) + fabs(residual));
    z.value += shift + residual;
    e.dz = ref_chain(&forward->act, ref_derivative(&forward->act, z), load(j, DNORM_DY, index, 0));
    e.g = ref_product(e.dz, scale);
    return e;
}

/* Of g, and of g * normal. */
typedef struct averages {
    bounded plain, weighted;
} averages;

static averages average_over(const job *j, const ref_box *members) {
    ref_sum plain = {0}, weighted = {0};
    int64_t index[OPS_MAX_RANK] = {0};
    for (int64_t i = 0; i < members->count && j->call.forward.training; i++) {
        ref_index_in_box(members, i, index);
        element e = element_at(j, index);
        if (j->call.forward.kind != OPS_KIND_RMSNORM)
            ref_add(&plain, e.g);
        ref_add(&weighted, ref_product(e.g, e.normal));
    }
    double share = 1 / (double)max64(members->count, 1);
    bounded factor = {share, F32_ROUNDOFF * share};
    return (averages){ref_product(ref_total(&plain, &j->sink->numerics), factor),
                      ref_product(ref_total(&weighted, &j->sink->numerics), factor)};
}

static bounded dx_of(const job *j, const int64_t *index, const element *e, const averages *a) {
    bounded along = j->call.forward.training ? ref_product(e->normal, a->weighted) : (bounded){0};
    double magnitude = fabs(e->g.value) + fabs(a->plain.value) + fabs(along.value);
    bounded inner = {e->g.value - a->plain.value - along.value,
                     e->g.bound + a->plain.bound + along.bound + 4 * F32_ROUNDOFF * magnitude};
    bounded dx = ref_product(inner, e->inv_std);
    double dsum = load(j, DNORM_DSUM, index, 0);
    return (bounded){dx.value + dsum, dx.bound + F32_ROUNDOFF * (fabs(dx.value) + fabs(dsum))};
}

static void emit(const job *j, int tensor, const int64_t *index, bounded value) {
    const dnorm_call *c = &j->call;
    ref_emit_gradient(j->sink, (ref_gradient){c->tensor[tensor], c->operand[tensor], c->accumulate},
                      index, value);
}

static void compute_group(const job *j, int64_t piece) {
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, j->statistics.rank, j->statistics.shape, index);
    ref_box members = members_of(j, index);
    averages a = average_over(j, &members);
    bool has_dx = is_whole(j, DNORM_DX), has_dresidual = is_whole(j, DNORM_DRESIDUAL);
    for (int64_t i = 0; i < members.count; i++) {
        ref_index_in_box(&members, i, index);
        element e = element_at(j, index);
        bounded dx = dx_of(j, index, &e, &a);
        if (has_dx)
            emit(j, DNORM_DX, index, dx);
        if (has_dresidual)
            emit(j, DNORM_DRESIDUAL, index, j->rows ? dx : e.dz);
    }
}

static bounded term_of(const job *j, int tensor, const int64_t *index) {
    element e = element_at(j, index);
    if (tensor != DNORM_DRESIDUAL || !j->rows)
        return tensor == DNORM_DSCALE ? ref_product(e.dz, e.normal) : e.dz;
    int64_t group[OPS_MAX_RANK] = {0};
    find_group(j, index, group);
    ref_box members = members_of(j, group);
    averages a = average_over(j, &members);
    return dx_of(j, index, &e, &a);
}

static void compute_sum(const job *j, int tensor, int64_t piece) {
    ops_tensor t = *j->call.tensor[tensor];
    int64_t own[OPS_MAX_RANK] = {0}, index[OPS_MAX_RANK] = {0};
    unravel(piece, t.rank, t.shape, own);
    while (tensor >= DNORM_IMAGES && !j->rows && t.rank < j->x->rank - 1)
        t.shape[t.rank++] = 1;
    ref_box box = ref_broadcast_box(j->x, &t, own);
    ref_sum sum = {0};
    for (int64_t i = 0; i < box.count; i++) {
        ref_index_in_box(&box, i, index);
        ref_add(&sum, term_of(j, tensor, index));
    }
    emit(j, tensor, own, ref_total(&sum, &j->sink->numerics));
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    job j = job_of(args, sink);
    int64_t before = ops_tensor_elements(&j.statistics);
    if (piece < before)
        compute_group(&j, piece);
    for (int i = 0; i < COUNT_OF(other_gradients); i++) {
        int64_t count = pieces_of(&j, other_gradients[i]);
        if (piece >= before && piece < before + count)
            compute_sum(&j, other_gradients[i], piece - before);
        before += count;
    }
}

const reference norm_backward_reference = {.pieces = pieces, .compute = compute};
