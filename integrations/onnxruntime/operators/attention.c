/* Attention, and the rotary embedding. */
#include "operators/operators.h"

enum { Q, K, V, MASK, PAST_K, PAST_V, KEY_LENGTHS };
enum { Y, PRESENT_K, PRESENT_V, SCORES };
enum { X, COS, SIN, POSITIONS };
enum { BATCH, HEAD, TOKEN, FEATURE, HEADED_RANK };

/* From so many queries on, each head's k and v are read often enough to be worth gathering. */
enum { MANY_QUERIES = 512 };

static tensor gathered_by_head(planner *p, tensor t, tensor q) {
    bool is_scattered = t.strides[TOKEN] != t.shape[FEATURE] || t.strides[FEATURE] != 1;
    return is_scattered && q.shape[TOKEN] >= MANY_QUERIES ? copied(p, t, dense(t)) : t;
}

/* y has q's layout, so heads that were split by a view are also joined by one. */
static tensor attend(planner *p, const tensor in[MASK + 1], ops_attention_args args) {
    tensor y = in[Q];
    y.shape[FEATURE] = in[V].shape[FEATURE];
    y = fresh(p, in[Q].strides[FEATURE] == 1 ? laid_out_like(y, in[Q]) : dense(y));
    args.q = use(p, in[Q]);
    args.k = use(p, gathered_by_head(p, in[K], in[Q]));
    args.v = use(p, gathered_by_head(p, in[V], in[Q]));
    args.mask = use(p, in[MASK]), args.y = use(p, y);
    emit(p, &args);
    return y;
}

/* softmax(factor * q k + mask) v, where k comes transposed. */
static void lower_fused_attention(planner *p, const node *n) {
    int rank = input(p, Q).rank;
    tensor in[] = {input(p, Q), transposed(input(p, K)), input(p, V), input(p, MASK)};
    int64_t axis = int_attribute(n, "axis", -1); /* the softmax's */
    bool fits = rank >= 2 && rank <= HEADED_RANK && in[K].rank == rank && in[V].rank == rank &&
                in[MASK].rank <= rank && (axis == -1 || axis == rank - 1);
    for (int i = Q; i <= V; i++)
        in[i] = with_rank(in[i], HEADED_RANK);
    tensor scores = in[Q], keys = in[Q];
    scores.shape[FEATURE] = keys.shape[TOKEN] = in[K].shape[TOKEN];
    tensor values = keys;
    values.shape[FEATURE] = in[V].shape[FEATURE];
    if (!fits || !same_shape(in[K], keys) || !same_shape(in[V], values) ||
        !broadcasts_to(in[MASK], scores)) {
        unfuse(p);
        return;
    }
    ops_attention_args args = ops_attention_defaults();
    args.scale = n->factor;
    tensor y = attend(p, in, args);
    while (y.rank > rank)
        y = without_axis(y, 0);
    set_output(p, Y, y);
}

/* From (batch, token, head * feature), unless the heads already have their axis. */
static tensor split_heads(planner *p, const node *n, tensor t, const char *count_name) {
    if (t.rank == HEADED_RANK)
        return t;
    int64_t heads = int_attribute(n, count_name, 0);
    REQUIRE(t.rank == 3 && heads > 0, "an input (%s) must have 4 axes, or 3 and a positive %s",
            shape_text(p, t), count_name);
    t = reshaped(p, t, SHAPED(t.dtype, t.shape[0], t.shape[1], heads, t.shape[2] / heads));
    return PERMUTED(t, 0, 2, 1, 3);
}

static tensor join_heads(planner *p, tensor t) {
    t = PERMUTED(t, 0, 2, 1, 3);
    return reshaped(p, t, SHAPED(t.dtype, t.shape[0], t.shape[1], t.shape[2] * t.shape[3]));
}

static void lower_attention(planner *p, const node *n) {
    tensor in[MASK + 1] = {split_heads(p, n, input(p, Q), "q_num_heads"), [MASK] = input(p, MASK)};
    int64_t masked = in[MASK].rank ? in[MASK].shape[in[MASK].rank - 1] : 1;
    for (int i = K; i <= V; i++) {
        tensor past = input(p, PAST_K + i - K);
        in[i] = split_heads(p, n, input(p, i), "kv_num_heads");
        if (past.home)
            in[i] = joined(p, (tensor[]){past, in[i]}, 2, TOKEN);
        set_output(p, PRESENT_K + i - K, in[i]);
        if (masked > 1 && masked < in[i].shape[TOKEN]) /* a short mask hides the later keys */
            in[i] = sliced(in[i], TOKEN, 0, masked);
    }
    ops_attention_args args = ops_attention_defaults();
    args.scale = float_attribute(n, "scale", args.scale);
    args.causal = int_attribute(n, "is_causal", 0) ? OPS_CAUSAL_TOP_LEFT : OPS_CAUSAL_NONE;
    args.key_lengths = use(p, input(p, KEY_LENGTHS));
    tensor y = attend(p, in, args);
    set_output(p, Y, input(p, Q).rank == HEADED_RANK ? y : join_heads(p, y));
}

static bool accepts_attention(const node *n) {
    bool shifts_causal_mask =
        int_attribute(n, "is_causal", 0) && (n->inputs[PAST_K] || n->inputs[KEY_LENGTHS]);
    return has_type(n->inputs[V], FLOATS) &&
           (!n->inputs[MASK] || has_type(n->inputs[MASK], FLOATS | BOOLS)) && !n->outputs[SCORES] &&
           !shifts_causal_mask && float_attribute(n, "softcap", 0) == 0 &&
           int_attribute(n, "softmax_precision", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) ==
               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static tensor token_numbers(planner *p, tensor x) {
    tensor t = SHAPED(OPS_S64, x.shape[BATCH], x.shape[TOKEN]);
    int64_t count = elements(t), *numbers = NEW(plan_memory(p), int64_t, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i;
    return literal(p, t, numbers);
}

/* Without positions, the tables have a row for each token of each sequence. */
static tensor table(planner *p, int index, int64_t pairs) {
    tensor t = input(p, index);
    REQUIRE(t.rank >= 2 && t.shape[t.rank - 1] >= pairs,
            "a table (%s) must have rows of %" PRId64 " angles", shape_text(p, t), pairs);
    t = sliced(t, t.rank - 1, 0, pairs);
    return reshaped(p, t, SHAPED(t.dtype, extent(t, 0, t.rank - 1), pairs));
}

static void lower_rotary(planner *p, const node *n) {
    tensor x = split_heads(p, n, input(p, X), "num_heads"), y = fresh(p, laid_out_like(x, x));
    int64_t rotated = int_attribute(n, "rotary_embedding_dim", 0);
    int64_t pairs = (rotated ? rotated : x.shape[FEATURE]) / 2;
    tensor cosines = table(p, COS, pairs), sines = table(p, SIN, pairs);
    tensor positions = n->inputs[POSITIONS] ? input(p, POSITIONS) : token_numbers(p, x);
    check_indices(p, positions, 0, cosines.shape[0]);
    ops_rotary_args args = ops_rotary_defaults();
    args.x = use(p, x), args.y = use(p, y), args.positions = use(p, positions);
    args.cos = use(p, cosines), args.sin = use(p, sines);
    args.interleaved = int_attribute(n, "interleaved", 0) != 0;
    emit(p, &args);
    set_output(p, 0, input(p, X).rank == HEADED_RANK ? y : join_heads(p, y));
}

const operation fused_attention = {"fused attention", 0, FLOATS, lower_fused_attention};

const operation attentions[] = {
    {"Attention", 23, FLOATS, lower_attention, .accepts = accepts_attention},
    {"RotaryEmbedding", 23, FLOATS, lower_rotary},
    {0},
};
