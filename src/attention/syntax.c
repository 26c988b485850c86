/* The case lines of attention, its gradients and the rotary embedding. */
#include "case/syntax.h"
#include "attention/backward.h"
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

/* What a line of either direction says about the inputs. */
typedef struct input_spec {
    int64_t n, heads, kv_heads, seq, kv_seq, dim, v_dim;
    mask_kind mask;
    head_order order;
    int32_t key_lengths;
} input_spec;

#define INPUT_KEYS(spec)                                                                           \
    KEY(spec, "n", in.n, KEY_SIZE, "1", .always = true),                                           \
        KEY(spec, "heads", in.heads, KEY_SIZE, NULL),                                              \
        KEY(spec, "kv_heads", in.kv_heads, KEY_INTEGER, "-1"),                                     \
        KEY(spec, "seq", in.seq, KEY_SIZE, NULL),                                                  \
        KEY(spec, "kv_seq", in.kv_seq, KEY_INTEGER, "-1"),                                         \
        KEY(spec, "dim", in.dim, KEY_SIZE, NULL), KEY(spec, "v_dim", in.v_dim, KEY_INTEGER, "-1"), \
        KEY(spec, "causal", args.causal, KEY_WORD, "0", .words = causal_words),                    \
        KEY(spec, "scale", args.scale, KEY_FLOAT, "nan"),                                          \
        KEY(spec, "mask", in.mask, KEY_WORD, "none", .words = mask_words),                         \
        KEY(spec, "key_lengths", in.key_lengths, KEY_FLAG, "0")

static void build_forward(const input_spec *s, ops_dtype dtype, bool lse, ops_tensor *tensors) {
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
    if (lse)
        tensors[ATTENTION_LSE] = ops_tensor_dense(OPS_F32, NULL, 3, tensors[ATTENTION_Q].shape);
}

static void describe_inputs(input_spec *s, const ops_attention_args *args) {
    const int64_t *q = args->q->shape, *v = args->v->shape;
    s->n = q[0], s->heads = q[1], s->seq = q[2], s->dim = q[3];
    s->kv_heads = size_unless(v[1], s->heads);
    s->kv_seq = size_unless(v[2], s->seq);
    s->v_dim = size_unless(v[3], s->dim);
    if (args->mask)
        s->mask = args->mask->dtype == OPS_BOOL ? BOOL_MASK : ADDED_MASK;
    s->key_lengths = args->key_lengths != NULL;
    s->order = order_of(s->seq > 1 ? args->q : args->k);
}

typedef struct attention_spec {
    ops_attention_args args;
    input_spec in;
    int32_t lse;
} attention_spec;

static const case_key attention_keys[] = {
    INPUT_KEYS(attention_spec),
    KEY(attention_spec, "lse", lse, KEY_FLAG, "0"),
    KEY(attention_spec, "layout", in.order, KEY_WORD, "bhsd", .words = order_words),
};

static ops_status build_attention(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const attention_spec *s = spec;
    build_forward(&s->in, dtype, s->lse, tensors);
    return OPS_OK;
}

static void describe_attention(void *spec) {
    attention_spec *s = spec;
    describe_inputs(&s->in, &s->args);
    s->lse = s->args.lse != NULL;
}

const case_syntax attention_syntax = {attention_keys, COUNT_OF(attention_keys), false,
                                      build_attention, describe_attention};

typedef struct backward_spec {
    ops_attention_backward_args args;
    input_spec in;
    int32_t dlse, dq, dk, dv, dmask;
} backward_spec;

static const case_key backward_keys[] = {
    INPUT_KEYS(backward_spec),
    KEY(backward_spec, "layout", in.order, KEY_WORD, "bhsd", .words = order_words),
    KEY(backward_spec, "dlse", dlse, KEY_FLAG, "0"),
    KEY(backward_spec, "dq", dq, KEY_FLAG, "1"),
    KEY(backward_spec, "dk", dk, KEY_FLAG, "1"),
    KEY(backward_spec, "dv", dv, KEY_FLAG, "1"),
    KEY(backward_spec, "dmask", dmask, KEY_FLAG, "0"),
    KEY(backward_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
};

static ops_status build_backward(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const backward_spec *s = spec;
    if (s->dmask && !s->in.mask)
        return INVALID("dmask (1) needs mask=add");
    build_forward(&s->in, dtype, true, tensors);
    const bool wanted[] = {true, s->dlse, s->dq, s->dk, s->dv, s->dmask};
    for (int i = ATTENTION_DY; i < ATTENTION_BACKWARD_OPERANDS; i++)
        if (wanted[i - ATTENTION_DY])
            tensors[i] = tensors[primal_of(i)];
    return OPS_OK;
}

static void describe_backward(void *spec) {
    backward_spec *s = spec;
    const ops_attention_backward_args *args = &s->args;
    ops_attention_args forward = forward_attention_of(args);
    describe_inputs(&s->in, &forward);
    s->dlse = args->dlse != NULL, s->dmask = args->dmask != NULL;
    s->dq = args->dq != NULL, s->dk = args->dk != NULL, s->dv = args->dv != NULL;
}

const case_syntax attention_backward_syntax = {backward_keys, COUNT_OF(backward_keys), false,
                                               build_backward, describe_backward};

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
