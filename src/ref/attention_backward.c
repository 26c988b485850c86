/* A piece is one row of dq, one row of dk with that of dv, or one element of dmask. */
#include "attention/backward.h"
#include "ref/attention.h"

#include <float.h>

typedef struct job {
    const ops_attention_backward_args *args;
    ops_attention_args forward;
    ref_sink *sink;
    ops_numerics numerics; /* of the sums */
    bool heads_wait;       /* each head's part of dk and dv may be rounded to q's type */
} job;

/* The pieces of each kind. */
typedef struct piece_counts {
    int64_t queries, keys, mask;
} piece_counts;

static piece_counts count_pieces(const ops_attention_backward_args *args) {
    const int64_t *q = args->q->shape, *k = args->k->shape;
    return (piece_counts){args->dq ? q[0] * q[1] * q[2] : 0,
                          args->dk || args->dv ? k[0] * k[1] * k[2] : 0,
                          args->dmask ? ops_tensor_elements(args->dmask) : 0};
}

static int64_t pieces(const void *args) {
    piece_counts counts = count_pieces(args);
    return counts.queries + counts.keys + counts.mask;
}

typedef struct row {
    const ops_tensor *tensor;
    int64_t start;
} row;

static row query_row(const ops_tensor *t, const query *q) {
    return (row){t, offset_of(t, (int64_t[]){q->batch, q->head, q->token, 0})};
}

static row key_row(const ops_tensor *t, const query *q, int64_t key) {
    return (row){t, offset_of(t, (int64_t[]){q->batch, q->kv_head, key, 0})};
}

static double at(row r, int64_t column) {
    return ref_load(r.tensor, r.start + column * r.tensor->strides[3]);
}

static double statistic(const ops_tensor *t, const query *q) {
    return t ? ref_load(t, query_row(t, q).start) : 0;
}

static bounded weight_of(const job *j, const query *q, int64_t key) {
    bounded score = ref_score(q, key);
    double lse = statistic(j->args->lse, q),
           gap = score.value - (lse == -INFINITY ? INFINITY : lse);
    if (score.value == -INFINITY || gap == -INFINITY)
        return (bounded){0, isnan(lse) ? INFINITY : 0};
    double slack = score.bound + (EXP_ROUNDOFFS + 3 * fabs(gap) + 2 * fabs(lse)) * F32_ROUNDOFF;
    double weight = exp(gap);
    return (bounded){weight, fmax(exp(gap + slack) - weight, weight - 1) + FLT_MIN};
}

/* dy . v - dy . y + dlse. The two sums are formed apart, so their errors do not cancel. */
static bounded surprise_of(const job *j, const query *q, int64_t key) {
    row dy = query_row(j->args->dy, q), y = query_row(j->args->y, q),
        v = key_row(j->args->v, q, key);
    int64_t v_dim = j->args->v->shape[3];
    double sum = statistic(j->args->dlse, q), magnitude = fabs(sum);
    for (int64_t i = 0; i < v_dim; i++) {
        double own = at(dy, i) * at(v, i), mean = at(dy, i) * at(y, i);
        sum += own - mean;
        magnitude += fabs(own) + fabs(mean);
    }
    return (bounded){sum, ref_sum_bound(&j->numerics, magnitude, v_dim + 1)};
}

static bounded score_gradient(const job *j, const query *q, int64_t key, bounded weight) {
    bounded s = surprise_of(j, q, key);
    double value = weight.value == 0 ? 0 : weight.value * s.value;
    return (bounded){value, weight.bound * (fabs(s.value) + s.bound) + weight.value * s.bound +
                                2 * F32_ROUNDOFF * fabs(value)};
}

static double type_roundoff(const job *j) {
    return ldexp(1, -dtypes[j->args->q->dtype].significant_bits);
}

static double type_underflow(const job *j) {
    return fmax(ldexp(type_roundoff(j), dtypes[j->args->q->dtype].min_exponent), FLT_MIN);
}

/* A factor of the last products may be rounded to q's type, and leave its range at either end. That
 * may come before or after it is multiplied by `scale`. */
static bounded shortened(const job *j, bounded x, double scale) {
    double size = fabs(x.value) + x.bound;
    double underflow = size > 0 && scale != 0 ? type_underflow(j) / fmin(fabs(scale), 1) : 0;
    bool fits = size * fmax(fabs(scale), 1) <= dtypes[j->args->q->dtype].highest;
    return (bounded){x.value, fits ? x.bound + size * type_roundoff(j) + underflow : INFINITY};
}

static bounded short_score_gradient(const job *j, const query *q, int64_t key, bounded weight) {
    return shortened(j, score_gradient(j, q, key, weight), ref_attention_scale(&j->forward));
}

typedef struct sum {
    double value, magnitude, error;
    int64_t terms;
} sum;

/* A term that is hidden adds nothing, but may be computed, and so spill what is not finite. */
static void add_term(sum *s, bounded factor, double element) {
    s->error += isfinite(element) ? factor.bound * fabs(element) : INFINITY;
    if (factor.value != 0) {
        s->value += factor.value * element;
        s->magnitude += fabs(factor.value * element);
        s->terms++;
    }
}

static void emit_sum(const job *j, int operand, const ops_tensor *to, const int64_t *index, sum s,
                     double factor) {
    double old = j->args->accumulate ? ref_load(to, offset_of(to, index)) : 0;
    double value = factor * s.value;
    double bound = fabs(factor) * (s.error + ref_sum_bound(&j->numerics, s.magnitude, s.terms)) +
                   F32_ROUNDOFF * (3 * fabs(value) + (value != 0 ? fabs(old) : 0));
    if (j->heads_wait && (operand == ATTENTION_DK || operand == ATTENTION_DV)) {
        int64_t heads = min64(j->args->q->shape[1] / j->args->k->shape[1], s.terms);
        bound += fabs(factor) * s.magnitude * type_roundoff(j) + (double)heads * type_underflow(j);
    }
    j->sink->emit(j->sink, operand, index, (bounded){value + old, isnan(bound) ? INFINITY : bound});
}

/* Some columns of one row of a gradient. */
typedef struct stretch {
    const ops_tensor *gradient;
    int64_t first, count;
    sum sums[COLUMNS_AT_ONCE];
} stretch;

static stretch stretch_of(const ops_tensor *gradient, int64_t first) {
    int64_t count = gradient ? clamp64(gradient->shape[3] - first, 0, COLUMNS_AT_ONCE) : 0;
    return (stretch){gradient, first, count};
}

static void add_row(stretch *s, bounded factor, row r) {
    for (int64_t i = 0; i < s->count; i++)
        add_term(&s->sums[i], factor, at(r, s->first + i));
}

static void emit_stretch(const job *j, int operand, const stretch *s, int64_t *index,
                         double factor) {
    for (int64_t i = 0; i < s->count; i++) {
        index[3] = s->first + i;
        emit_sum(j, operand, s->gradient, index, s->sums[i], factor);
    }
}

static void compute_query(const job *j, int64_t piece) {
    const ops_attention_backward_args *args = j->args;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, 3, args->q->shape, index);
    query q = ref_query(&j->forward, index, j->numerics);
    for (int64_t first = 0; first < args->q->shape[3]; first += COLUMNS_AT_ONCE) {
        stretch dq = stretch_of(args->dq, first);
        for (int64_t key = 0; key < q.length; key++)
            add_row(&dq, short_score_gradient(j, &q, key, weight_of(j, &q, key)),
                    key_row(args->k, &q, key));
        emit_stretch(j, ATTENTION_DQ, &dq, index, ref_attention_scale(&j->forward));
    }
}

static void compute_key(const job *j, int64_t piece) {
    const ops_attention_backward_args *args = j->args;
    int64_t index[OPS_MAX_RANK] = {0}, seq = args->q->shape[2];
    unravel(piece, 3, args->k->shape, index);
    int64_t key = index[2], group = args->q->shape[1] / args->k->shape[1];
    int64_t widest = max64(args->k->shape[3], args->v->shape[3]);
    for (int64_t first = 0; first < widest; first += COLUMNS_AT_ONCE) {
        stretch dk = stretch_of(args->dk, first), dv = stretch_of(args->dv, first);
        for (int64_t i = 0; i < group * seq; i++) {
            int64_t place[] = {index[0], index[1] * group + i / seq, i % seq};
            query q = ref_query(&j->forward, place, j->numerics);
            if (key >= q.length)
                break;
            bounded weight = weight_of(j, &q, key);
            add_row(&dk, short_score_gradient(j, &q, key, weight), query_row(args->q, &q));
            add_row(&dv, shortened(j, weight, 1), query_row(args->dy, &q));
        }
        emit_stretch(j, ATTENTION_DK, &dk, index, ref_attention_scale(&j->forward));
        emit_stretch(j, ATTENTION_DV, &dv, index, 1);
    }
}

static void compute_mask(const job *j, int64_t piece) {
    const ops_tensor *dmask = j->args->dmask;
    const int64_t *q = j->args->q->shape, all[] = {q[0], q[1], q[2], j->args->k->shape[2]};
    int64_t index[OPS_MAX_RANK] = {0}, first[4], summed[4], count = 1;
    unravel(piece, dmask->rank, dmask->shape, index);
    for (int axis = 0, own = dmask->rank - 4; axis < 4; axis++, own++) {
        bool broadcasts = own < 0 || dmask->shape[own] == 1;
        first[axis] = broadcasts ? 0 : index[own];
        count *= summed[axis] = broadcasts ? all[axis] : 1;
    }
    sum total = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t pair[4];
        unravel(i, 4, summed, pair);
        for (int axis = 0; axis < 4; axis++)
            pair[axis] += first[axis];
        query asker = ref_query(&j->forward, pair, j->numerics);
        if (pair[3] < asker.length)
            add_term(&total, score_gradient(j, &asker, pair[3], weight_of(j, &asker, pair[3])), 1);
    }
    emit_sum(j, ATTENTION_DMASK, dmask, index, total, 1);
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    job j = {args, forward_attention_of(args), sink, sink->numerics};
    /* As for GEMM: with factors that are so short already, this declares unfused steps. */
    ops_dtype dtype = j.args->q->dtype;
    j.heads_wait =
        ops_dtype_bits(dtype) == 16 && j.numerics.input_bits >= dtypes[dtype].significant_bits;
    if (j.heads_wait)
        j.numerics.input_bits = 0;
    piece_counts counts = count_pieces(args);
    if (piece < counts.queries)
        compute_query(&j, piece);
    else if (piece < counts.queries + counts.keys)
        compute_key(&j, piece - counts.queries);
    else
        compute_mask(&j, piece - counts.queries - counts.keys);
}

const reference attention_backward_reference = {pieces, compute};
