/* The case lines of attention and the rotary embedding. */
#include "case/syntax.h"
#include "attention/rotary.h"

typedef enum head_order { HEADS_FIRST, TOKENS_FIRST } head_order;
static const char *const order_words[] = {"bhsd", "bshd", NULL};

static ops_tensor tensor_of_heads(head_order order, ops_dtype dtype, int64_t n, int64_t heads,
                                  int64_t tokens, int64_t width) {
    ops_tensor t = ops_tensor_dense(dtype, NULL, 4, (int64_t[]){n, heads, tokens, width});
    ops_tensor stored = ops_tensor_dense(dtype, NULL, 4, (int64_t[]){n, tokens, heads, width});
    if (order == TOKENS_FIRST)
        t.strides[1] = stored.strides[2], t.strides[2] = stored.strides[1];
    return t;
}

static head_order order_of(const ops_tensor *t) {
    return stride_of(t, 1) > 0 && stride_of(t, 1) < stride_of(t, 2) ? TOKENS_FIRST : HEADS_FIRST;
}

/* The default of a size that follows another. */
enum { AS_OTHER = -1 };

static int64_t size_or(int64_t size, int64_t other) {
    return size == AS_OTHER ? other : size;
}

static int64_t size_unless(int64_t size, int64_t other) {
    return size == other ? AS_OTHER : size;
}

typedef enum mask_kind { NO_MASK, ADDED_MASK, BOOL_MASK } mask_kind;
static const char *const mask_words[] = {"none", "add", "bool", NULL};
static const char *const causal_words[] = {"0", "1", "bottom_right", NULL};

typedef struct attention_spec {
    ops_attention_args args;
    int64_t n, heads, kv_heads, seq, kv_seq, dim, v_dim;
    mask_kind mask;
    head_order order;
    int32_t key_lengths, lse;
} attention_spec;

static const case_key attention_keys[] = {
    KEY(attention_spec, "n", n, KEY_SIZE, "1", .always = true),
    KEY(attention_spec, "heads", heads, KEY_SIZE, NULL),
    KEY(attention_spec, "kv_heads", kv_heads, KEY_INTEGER, "-1"),
    KEY(attention_spec, "seq", seq, KEY_SIZE, NULL),
    KEY(attention_spec, "kv_seq", kv_seq, KEY_INTEGER, "-1"),
    KEY(attention_spec, "dim", dim, KEY_SIZE, NULL),
    KEY(attention_spec, "v_dim", v_dim, KEY_INTEGER, "-1"),
    KEY(attention_spec, "causal", args.causal, KEY_WORD, "0", .words = causal_words),
    KEY(attention_spec, "scale", args.scale, KEY_FLOAT, "nan"),
    KEY(attention_spec, "mask", mask, KEY_WORD, "none", .words = mask_words),
    KEY(attention_spec, "key_lengths", key_lengths, KEY_FLAG, "0"),
    KEY(attention_spec, "lse", lse, KEY_FLAG, "0"),
    KEY(attention_spec, "layout", order, KEY_WORD, "bhsd", .words = order_words),
};

static ops_status build_attention(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const attention_spec *s = spec;
    int64_t kv_heads = size_or(s->kv_heads, s->heads), kv_seq = size_or(s->kv_seq, s->seq);
    int64_t v_dim = size_or(s->v_dim, s->dim);
    tensors[ATTENTION_Q] = tensor_of_heads(s->order, dtype, s->n, s->heads, s->seq, s->dim);
    tensors[ATTENTION_K] = tensor_of_heads(s->order, dtype, s->n, kv_heads, kv_seq, s->dim);
    tensors[ATTENTION_V] = tensor_of_heads(s->order, dtype, s->n, kv_heads, kv_seq, v_dim);
    tensors[ATTENTION_Y] = tensor_of_heads(s->order, dtype, s->n, s->heads, s->seq, v_dim);
    if (s->mask)
        tensors[ATTENTION_MASK] =
            ops_tensor_matrix(s->mask == BOOL_MASK ? OPS_BOOL : dtype, NULL, s->seq, kv_seq);
    if (s->key_lengths)
        tensors[ATTENTION_KEY_LENGTHS] = ops_tensor_vector(OPS_S32, NULL, s->n);
    if (s->lse)
        tensors[ATTENTION_LSE] = ops_tensor_dense(OPS_F32, NULL, 3, tensors[ATTENTION_Q].shape);
    return OPS_OK;
}

static void describe_attention(void *spec) {
    attention_spec *s = spec;
    const int64_t *q = s->args.q->shape, *v = s->args.v->shape;
    s->n = q[0], s->heads = q[1], s->seq = q[2], s->dim = q[3];
    s->kv_heads = size_unless(v[1], s->heads);
    s->kv_seq = size_unless(v[2], s->seq);
    s->v_dim = size_unless(v[3], s->dim);
    if (s->args.mask)
        s->mask = s->args.mask->dtype == OPS_BOOL ? BOOL_MASK : ADDED_MASK;
    s->key_lengths = s->args.key_lengths != NULL;
    s->lse = s->args.lse != NULL;
    s->order = order_of(s->seq > 1 ? s->args.q : s->args.k);
}

const case_syntax attention_syntax = {attention_keys, COUNT_OF(attention_keys), false,
                                      build_attention, describe_attention};

typedef struct rotary_spec {
    ops_rotary_args args;
    int64_t n, heads, seq, dim, pairs, rows;
    head_order order;
    int32_t positions;
} rotary_spec;

static const case_key rotary_keys[] = {
    KEY(rotary_spec, "n", n, KEY_SIZE, "1", .always = true),
    KEY(rotary_spec, "heads", heads, KEY_SIZE, NULL),
    KEY(rotary_spec, "seq", seq, KEY_SIZE, NULL),
    KEY(rotary_spec, "dim", dim, KEY_SIZE, NULL),
    KEY(rotary_spec, "pairs", pairs, KEY_INTEGER, "-1"),
    KEY(rotary_spec, "rows", rows, KEY_INTEGER, "-1"),
    KEY(rotary_spec, "interleaved", args.interleaved, KEY_FLAG, "0"),
    KEY(rotary_spec, "positions", positions, KEY_FLAG, "0"),
    KEY(rotary_spec, "layout", order, KEY_WORD, "bhsd", .words = order_words),
};

static ops_status build_rotary(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const rotary_spec *s = spec;
    tensors[ROTARY_X] = tensors[ROTARY_Y] =
        tensor_of_heads(s->order, dtype, s->n, s->heads, s->seq, s->dim);
    tensors[ROTARY_COS] = tensors[ROTARY_SIN] =
        ops_tensor_matrix(dtype, NULL, size_or(s->rows, s->seq), size_or(s->pairs, s->dim / 2));
    if (s->positions)
        tensors[ROTARY_POSITIONS] = ops_tensor_matrix(OPS_S64, NULL, s->n, s->seq);
    return OPS_OK;
}

static void describe_rotary(void *spec) {
    rotary_spec *s = spec;
    const int64_t *x = s->args.x->shape, *table = s->args.cos->shape;
    s->n = x[0], s->heads = x[1], s->seq = x[2], s->dim = x[3];
    s->rows = size_unless(table[0], s->seq);
    s->pairs = size_unless(table[1], s->dim / 2);
    s->positions = s->args.positions != NULL;
    s->order = order_of(s->args.x);
}

const case_syntax rotary_syntax = {rotary_keys, COUNT_OF(rotary_keys), false, build_rotary,
                                   describe_rotary};
