/* Attention's public entry and description. */
#include "attention/attention.h"

#include "core/arguments.h"
#include "core/run.h"

#include <inttypes.h>

static const operand_def operands[ATTENTION_OPERANDS] = {
    OPERAND(ops_attention_args, q, OPS_ROLE_INPUT),
    OPERAND(ops_attention_args, k, OPS_ROLE_INPUT),
    OPERAND(ops_attention_args, v, OPS_ROLE_INPUT),
    OPERAND(ops_attention_args, mask, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_attention_args, key_lengths, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_attention_args, y, OPS_ROLE_OUTPUT),
    OPERAND(ops_attention_args, lse, OPS_ROLE_OUTPUT, .optional = true),
};

head_layout head_layout_of(const ops_tensor *tensor) {
    int64_t strides[4] = {0};
    if (!tensor)
        return (head_layout){0};
    for (int axis = 0; axis < tensor->rank; axis++)
        strides[axis] = stride_of(tensor, axis);
    return (head_layout){strides[0], strides[1], strides[2], strides[3], tensor->dtype};
}

static ops_status check_shapes(const ops_attention_args *args) {
    if (args->q->rank != 4 || args->k->rank != 4 || args->v->rank != 4)
        return INVALID("q (%s), k (%s) and v (%s) must have four axes: batch, heads, tokens, width",
                       SHAPE_TEXT(args->q), SHAPE_TEXT(args->k), SHAPE_TEXT(args->v));
    const int64_t *q = args->q->shape, *k = args->k->shape, *v = args->v->shape;
    if (k[1] ? q[1] % k[1] : q[1])
        return INVALID("k's heads (%" PRId64 ") must divide q's (%" PRId64 ")", k[1], q[1]);
    TRY(check_shape("k", args->k, 4, (int64_t[]){q[0], k[1], k[2], q[3]}));
    TRY(check_shape("v", args->v, 4, (int64_t[]){q[0], k[1], k[2], v[3]}));
    TRY(check_shape("y", args->y, 4, (int64_t[]){q[0], q[1], q[2], v[3]}));
    if (args->key_lengths)
        TRY(check_shape("key_lengths", args->key_lengths, 1, q));
    return args->lse ? check_shape("lse", args->lse, 3, q) : OPS_OK;
}

static ops_status check_settings(const ops_attention_args *args) {
    const ops_tensor *floats[] = {args->q, args->k, args->v, args->y, args->lse};
    static const char *const names[] = {"q", "k", "v", "y", "lse"};
    for (int i = 0; i < COUNT_OF(floats); i++)
        TRY(check_float(names[i], floats[i]));
    if (args->mask && args->mask->dtype != OPS_BOOL && !is_float(args->mask->dtype))
        return INVALID("the type of mask (%s) must be bool or a float type",
                       dtype_names[args->mask->dtype]);
    if (isinf(args->scale))
        return INVALID("scale (%g) must be finite, or NaN for the default", args->scale);
    TRY(check_index_type("key_lengths", args->key_lengths));
    return check_choice("causal", args->causal, OPS_CAUSAL_BOTTOM_RIGHT);
}

ops_status analyze_attention(const void *untyped, void *problem) {
    const ops_attention_args *args = untyped;
    attention_problem *p = problem;
    TRY(check_shapes(args));
    TRY(check_settings(args));
    const int64_t *q = args->q->shape, *v = args->v->shape;
    p->batch = q[0], p->heads = q[1], p->seq = q[2], p->dim = q[3];
    p->kv_heads = v[1], p->kv_seq = v[2], p->v_dim = v[3];
    p->group_heads = p->heads / max64(p->kv_heads, 1);
    p->group_rows = p->group_heads * p->seq;
    p->scale = isnan(args->scale) ? (float)(1 / sqrt((double)max64(p->dim, 1))) : args->scale;
    p->causal = args->causal;
    p->strict = args->math == OPS_MATH_STRICT;

    ops_tensor mask = {.rank = 4, .shape = {p->batch, p->heads, p->seq, p->kv_seq}};
    if (args->mask) {
        mask.dtype = args->mask->dtype;
        TRY(broadcast_strides("mask", args->mask, 4, mask.shape, mask.strides));
    }
    const ops_tensor *tensors[] = {args->q,           args->k, args->v,  &mask,
                                   args->key_lengths, args->y, args->lse};
    for (int i = 0; i < ATTENTION_OPERANDS; i++)
        p->layout[i] = head_layout_of(tensors[i]);
    return OPS_OK;
}

ops_status check_attention_types(const void *untyped) {
    const ops_attention_args *args = untyped;
    TRY(check_fits_f32("q", args->q));
    TRY(check_fits_f32("k", args->k));
    TRY(check_fits_f32("v", args->v));
    TRY(check_fits_f32("y", args->y));
    if (args->mask && args->mask->dtype != OPS_BOOL)
        TRY(check_fits_f32("mask", args->mask));
    if (args->lse && args->lse->dtype != OPS_F32)
        return UNSUPPORTED("the type of lse (%s) must be f32", dtype_names[args->lse->dtype]);
    return OPS_OK;
}

double visible_share(const attention_problem *p) {
    double seq = (double)p->seq, keys = (double)p->kv_seq, side = fmin(seq, keys);
    if (!p->causal || side == 0)
        return 1;
    double triangle = side * (side + 1) / 2;
    double rectangle = side * ((p->causal == OPS_CAUSAL_TOP_LEFT ? seq : keys) - side);
    return (triangle + rectangle) / (seq * keys);
}

static double flops(const void *args) {
    attention_problem p = {0};
    analyze_attention(args, &p);
    return 2 * (double)(p.batch * p.heads * p.seq) * (double)p.kv_seq * (double)(p.dim + p.v_dim) *
           visible_share(&p);
}

void refine_attention_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_attention_args *args = untyped;
    if (operand == ATTENTION_Q)
        described->low = -ATTENTION_Q_RANGE, described->high = ATTENTION_Q_RANGE;
    if (operand == ATTENTION_MASK && args->mask->dtype == OPS_BOOL)
        described->low = 0;
    if (operand == ATTENTION_KEY_LENGTHS)
        described->low = 0, described->high = (double)args->k->shape[2];
}

static void defaults(void *args) {
    *(ops_attention_args *)args = ops_attention_defaults();
}

const op_def attention_op = {
    .name = "attention",
    .kind = OPS_KIND_ATTENTION,
    .args_bytes = sizeof(ops_attention_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = ATTENTION_OPERANDS,
    .analyze = analyze_attention,
    .problem_bytes = sizeof(attention_problem),
    .refine_operand = refine_attention_operand,
    .flops = flops,
    .cpu = &attention_cpu_solvers,
    .cuda = IF_CUDA(&attention_cuda_solvers),
    .reference = &attention_reference,
    .syntax = &attention_syntax,
};

ops_status ops_attention(ops_context *context, const ops_attention_args *args) {
    return run_operator(context, &attention_op, args);
}
