/* A piece is one query. */
#include "ref/attention.h"

static int64_t pieces(const void *args) {
    const int64_t *q = ((const ops_attention_args *)args)->q->shape;
    return q[0] * q[1] * q[2];
}

query ref_query(const ops_attention_args *args, const int64_t *index, ops_numerics numerics) {
    int64_t group = args->q->shape[1] / args->k->shape[1], length = args->k->shape[2];
    if (args->key_lengths) {
        double given = ref_load(args->key_lengths, offset_of(args->key_lengths, index));
        length = (int64_t)fmin(fmax(given, 0), (double)length);
    }
    int64_t shift = args->causal == OPS_CAUSAL_BOTTOM_RIGHT ? length - args->q->shape[2] : 0;
    int64_t visible = args->causal ? clamp64(index[2] + shift + 1, 0, length) : length;
    return (query){args, numerics, index[0], index[1], index[1] / group, index[2], length, visible};
}

double ref_attention_scale(const ops_attention_args *args) {
    return isnan(args->scale) ? 1 / sqrt(fmax((double)args->q->shape[3], 1)) : args->scale;
}

bounded ref_score(const query *self, int64_t key) {
    const ops_tensor *q = self->args->q, *k = self->args->k, *mask = self->args->mask;
    int64_t pair[] = {self->batch, self->head, self->token, key}, dim = q->shape[3];
    double added = mask ? ref_load(mask, ref_broadcast_offset(mask, 4, pair)) : 0;
    if (mask && mask->dtype == OPS_BOOL)
        added = added != 0 ? 0 : -INFINITY;
    if (key >= self->visible || added == -INFINITY)
        return (bounded){-INFINITY, 0};

    int64_t q_row = offset_of(q, (int64_t[]){self->batch, self->head, self->token, 0});
    int64_t k_row = offset_of(k, (int64_t[]){self->batch, self->kv_head, key, 0});
    double scale = ref_attention_scale(self->args), sum = 0, magnitude = 0;
    for (int64_t i = 0; i < dim; i++) {
        double product =
            ref_load(q, q_row + i * q->strides[3]) * ref_load(k, k_row + i * k->strides[3]);
        sum += product;
        magnitude += fabs(product);
    }
    double score = scale * sum + added;
    if (!isfinite(score))
        return (bounded){score, 0};
    return (bounded){score, ref_sum_bound(&self->score_numerics, fabs(scale) * magnitude, dim) +
                                2 * F32_ROUNDOFF * (fabs(scale) * magnitude + fabs(score))};
}

/* The softmax's weight of a key, before its errors are normalized away. */
static bounded weight_of(const query *self, int64_t key) {
    bounded score = ref_score(self, key);
    if (score.value == -INFINITY)
        return (bounded){0, 0};
    double gap = self->largest - score.value, weight = exp(-gap) / self->total;
    double slack = score.bound + (EXP_ROUNDOFFS + 3 * gap + fabs(self->largest)) * F32_ROUNDOFF;
    return (bounded){weight, fmin(exp(slack - gap) / self->total - weight, 1)};
}

static void find_total(query *self) {
    self->largest = -INFINITY;
    for (int64_t key = 0; key < self->visible; key++) {
        double score = ref_score(self, key).value;
        if (score > self->largest) {
            self->total *= exp(self->largest - score);
            self->largest = score;
        }
        if (score != -INFINITY)
            self->total += exp(score - self->largest);
    }
}

typedef struct column {
    double sum, magnitude, error;
} column;

/* Adds up `count` columns of v, and returns the sum of the weights' bounds. */
static double weigh_values(const query *self, int64_t first, int64_t count, column *columns) {
    const ops_tensor *v = self->args->v;
    const dtype_facts *type = &dtypes[v->dtype];
    double rounding = ldexp(1, -type->significant_bits), all_errors = 0;
    double underflow = fmax(ldexp(rounding, type->min_exponent), 0x1p-126) / self->total;
    for (int64_t key = 0; key < self->length && self->total != 0; key++) {
        bounded weight = weight_of(self, key);
        double error = weight.bound + weight.value * rounding + underflow;
        int64_t row = offset_of(v, (int64_t[]){self->batch, self->kv_head, key, first});
        all_errors += weight.bound;
        for (int64_t i = 0; i < count; i++) {
            double value = ref_load(v, row + i * v->strides[3]);
            columns[i].error += isfinite(value) ? error * fabs(value) : INFINITY;
            if (weight.value != 0) {
                columns[i].sum += weight.value * value;
                columns[i].magnitude += weight.value * fabs(value);
            }
        }
    }
    return all_errors;
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_attention_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {0}, v_dim = args->v->shape[3], first = 0;
    unravel(piece, 3, args->q->shape, index);
    query self = ref_query(args, index, sink->numerics);
    find_total(&self);

    double total_error;
    do {
        column columns[COLUMNS_AT_ONCE] = {0};
        int64_t count = min64(COLUMNS_AT_ONCE, v_dim - first);
        total_error = weigh_values(&self, first, count, columns) +
                      ref_sum_bound(&sink->numerics, 1, self.visible);
        for (int64_t i = 0; i < count; i++) {
            column c = columns[i];
            double bound = c.error + fabs(c.sum) * total_error +
                           ref_sum_bound(&sink->numerics, c.magnitude, self.visible);
            index[3] = first + i;
            sink->emit(sink, ATTENTION_Y, index, (bounded){c.sum, isnan(bound) ? INFINITY : bound});
        }
        first += COLUMNS_AT_ONCE;
    } while (first < v_dim);

    if (args->lse) {
        double logarithm = log(self.total), roundings = 4 * (fabs(self.largest) + logarithm + 1);
        bounded lse = {self.largest + logarithm, total_error + roundings * F32_ROUNDOFF};
        sink->emit(sink, ATTENTION_LSE, index, isfinite(lse.value) ? lse : (bounded){lse.value, 0});
    }
}

const reference attention_reference = {pieces, compute};
