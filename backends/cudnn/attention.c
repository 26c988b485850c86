/* Attention and its gradients, spelt out as the graphs that cuDNN recognizes and fuses. */
#include "attention.h"

#include "graph.h"

#include <ops/attention_backward.h>

enum { RANK = 4, TOKEN_AXIS = 2, KEY_AXIS = 3 };
enum { Q, K };

/* The forward and the backward arguments both have q and k first. */
static const int64_t *shape_of(const graph *g, int operand) {
    return ((const ops_tensor *const *)((const ops_args *)g->args + 1))[operand]->shape;
}

/* A row-major matrix for each query head. */
static ops_tensor per_head(const graph *g, int64_t rows, int64_t columns) {
    const int64_t *q = shape_of(g, Q);
    return ops_tensor_dense(OPS_F32, NULL, RANK, (int64_t[]){q[0], q[1], rows, columns});
}

static descriptor typed_virtual(graph *g, ops_tensor t, cudnnDataType_t type) {
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, RANK, t.shape);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, RANK, t.strides);
    set_integer(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, MAX_BINDINGS + 1 + g->descriptor_count);
    set_integer(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_ALIGNMENT);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return finalize(g, d);
}

/* A virtual tensor with so many columns for each query. */
static descriptor per_query(graph *g, int64_t columns, cudnnDataType_t type) {
    return typed_virtual(g, per_head(g, shape_of(g, Q)[TOKEN_AXIS], columns), type);
}

static descriptor per_pair(graph *g, cudnnDataType_t type) {
    return per_query(g, shape_of(g, K)[TOKEN_AXIS], type);
}

static void set_type(graph *g, descriptor d, cudnnBackendAttributeName_t name,
                     cudnnDataType_t type) {
    set_attribute(g, d, name, CUDNN_TYPE_DATA_TYPE, 1, &type);
}

static descriptor multiply(graph *g, descriptor a, descriptor b, descriptor product) {
    descriptor how = graph_descriptor(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set_type(g, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_MATMUL_CDESC, product);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_MATMUL_DESC, finalize(g, how));
    add_operation(g, d);
    return product;
}

static descriptor reduce(graph *g, cudnnReduceTensorOp_t function, descriptor x, descriptor y) {
    descriptor how = graph_descriptor(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set_attribute(g, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
                  &function);
    set_type(g, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(g, how));
    add_operation(g, d);
    return y;
}

static descriptor reduce_keys(graph *g, cudnnReduceTensorOp_t function, descriptor x) {
    return reduce(g, function, x, per_query(g, 1, CUDNN_DATA_FLOAT));
}

typedef struct pointwise {
    cudnnPointwiseMode_t mode;
    descriptor x, b, condition;
    int64_t axis;         /* of an index */
    cudnnDataType_t type; /* of the result; 0 is f32 */
    bool one_column;
} pointwise;

static descriptor apply(graph *g, pointwise p) {
    descriptor how = graph_descriptor(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set_attribute(g, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &p.mode);
    set_type(g, how, CUDNN_ATTR_POINTWISE_MATH_PREC,
             p.type == CUDNN_DATA_BOOLEAN ? p.type : CUDNN_DATA_FLOAT);
    if (p.mode == CUDNN_POINTWISE_GEN_INDEX)
        set_integer(g, how, CUDNN_ATTR_POINTWISE_AXIS, p.axis);
    descriptor y = p.one_column ? per_query(g, 1, p.type) : per_pair(g, p.type);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(g, how));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, p.x);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    if (p.b)
        set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, p.b);
    if (p.condition)
        set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, p.condition);
    add_operation(g, d);
    return y;
}

static descriptor hide_later_keys(graph *g, descriptor scores) {
    descriptor token = apply(g, (pointwise){CUDNN_POINTWISE_GEN_INDEX, scores, .axis = TOKEN_AXIS});
    descriptor key = apply(g, (pointwise){CUDNN_POINTWISE_GEN_INDEX, scores, .axis = KEY_AXIS});
    descriptor seen =
        apply(g, (pointwise){CUDNN_POINTWISE_CMP_GE, token, key, .type = CUDNN_DATA_BOOLEAN});
    return apply(g, (pointwise){CUDNN_POINTWISE_BINARY_SELECT, scores,
                                scalar_tensor(g, RANK, -INFINITY), seen});
}

static descriptor softmax(graph *g, descriptor scores, cudnnDataType_t type) {
    descriptor largest = reduce_keys(g, CUDNN_REDUCE_TENSOR_MAX, scores);
    descriptor gaps = apply(g, (pointwise){CUDNN_POINTWISE_SUB, scores, largest});
    descriptor weights = apply(g, (pointwise){CUDNN_POINTWISE_EXP, gaps});
    descriptor total = reduce_keys(g, CUDNN_REDUCE_TENSOR_ADD, weights);
    /* The pattern includes the log-sum-exp, even where nothing reads it. */
    descriptor logarithm = apply(g, (pointwise){CUDNN_POINTWISE_LOG, total, .one_column = true});
    apply(g, (pointwise){CUDNN_POINTWISE_ADD, largest, logarithm, .one_column = true});
    return apply(g, (pointwise){CUDNN_POINTWISE_DIV, weights, total, .type = type});
}

/* cuDNN accepts other layouts, and then gives wrong results or crashes. */
static bool has_aligned_rows(const ops_tensor *t) {
    bool aligned = t->strides[t->rank - 1] == 1 && (t->rank == RANK || is_packed(t));
    for (int axis = 0; t->rank == RANK && axis < RANK - 1; axis++)
        aligned &= t->strides[axis] * (int64_t)ops_dtype_size(t->dtype) % CUDNN_ALIGNMENT == 0;
    return aligned;
}

static bool takes(const search *s, const ops_tensor *q, ops_causal causal, bool has_options,
                  cudnnDataType_t *type) {
    if (has_options || causal == OPS_CAUSAL_BOTTOM_RIGHT || q->dtype == OPS_F32)
        return complain(s->peer, "the adapter takes f16 or bf16, and of the options only a "
                                 "top-left causal mask");
    if (!all_tensors(s->args, has_aligned_rows))
        return complain(s->peer, "cuDNN needs contiguous rows that are aligned to 16 bytes");
    return find_cudnn_type(s->peer, q->dtype, type);
}

static descriptor scale_tensor(graph *g, float scale) {
    return scalar_tensor(g, RANK, isnan(scale) ? 1 / sqrtf((float)shape_of(g, Q)[3]) : scale);
}

void offer_attention(search *s) {
    const ops_attention_args *a = s->args;
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    if (!takes(s, a->q, a->causal, a->mask || a->key_lengths || a->lse, &type))
        return;
    graph *g = graph_create(s);
    descriptor q = operand_tensor(g, &a->q, *a->q);
    descriptor k = operand_tensor(g, &a->k, ops_tensor_transposed(*a->k));
    descriptor scores = multiply(g, q, k, per_pair(g, CUDNN_DATA_FLOAT));
    scores = apply(g, (pointwise){CUDNN_POINTWISE_MUL, scores, scale_tensor(g, a->scale)});
    descriptor weights = softmax(g, a->causal ? hide_later_keys(g, scores) : scores, type);
    descriptor v = operand_tensor(g, &a->v, *a->v);
    multiply(g, weights, v, operand_tensor(g, &a->y, *a->y));
    offer_route(s, fastest_engine(s, g, "attention"));
}

/* x in another shape, which is how cuDNN's pattern spells a transpose. */
static descriptor reshape(graph *g, descriptor x, ops_tensor view, cudnnDataType_t type) {
    descriptor y = typed_virtual(g, view, type);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y);
    add_operation(g, d);
    return y;
}

/* dk or dv: the transpose of `pairs` times `rows`, summed over the heads of each group. */
static void add_key_gradient(graph *g, descriptor pairs, descriptor rows,
                             const ops_tensor *const *member, cudnnDataType_t type) {
    const int64_t *q = shape_of(g, Q), *shape = (*member)->shape;
    ops_tensor by_key = ops_tensor_transposed(per_head(g, q[TOKEN_AXIS], shape[TOKEN_AXIS]));
    descriptor factor = reshape(g, pairs, by_key, type);
    descriptor gradient = operand_tensor(g, member, **member);
    if (shape[1] == q[1]) {
        multiply(g, factor, rows, gradient);
        return;
    }
    descriptor each = typed_virtual(g, per_head(g, shape[TOKEN_AXIS], shape[3]), type);
    reduce(g, CUDNN_REDUCE_TENSOR_ADD, multiply(g, factor, rows, each), gradient);
}

/* sum(dy * y). The pattern includes the factor that dropout would need. */
static descriptor add_delta(graph *g, const ops_attention_backward_args *a, descriptor dy) {
    descriptor products = per_query(g, a->y->shape[3], CUDNN_DATA_FLOAT);
    add_pointwise(g, CUDNN_POINTWISE_MUL, dy, operand_tensor(g, &a->y, *a->y), 1, products);
    descriptor sum = reduce_keys(g, CUDNN_REDUCE_TENSOR_ADD, products);
    descriptor delta = zeroed_tensor(g, per_head(g, a->y->shape[TOKEN_AXIS], 1));
    add_pointwise(g, CUDNN_POINTWISE_MUL, sum, scalar_tensor(g, RANK, 1), 1, delta);
    return delta;
}

/* cuDNN adds to dq with atomics, in an f32 tensor of the graph's own. */
void offer_attention_backward(search *s) {
    const ops_attention_backward_args *a = s->args;
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    bool has_options = a->mask || a->key_lengths || a->dlse || a->accumulate;
    if (!takes(s, a->q, a->causal, has_options || !a->dq || !a->dk || !a->dv, &type))
        return;
    graph *g = graph_create(s);
    int64_t seq = a->q->shape[TOKEN_AXIS];
    ops_tensor statistics = *a->lse;
    statistics.rank = RANK, statistics.shape[3] = statistics.strides[3] = 1;
    descriptor q = operand_tensor(g, &a->q, *a->q), dy = operand_tensor(g, &a->dy, *a->dy);
    descriptor k = operand_tensor(g, &a->k, ops_tensor_transposed(*a->k));
    descriptor v = operand_tensor(g, &a->v, ops_tensor_transposed(*a->v));
    descriptor lse = operand_tensor(g, &a->lse, statistics), scale = scale_tensor(g, a->scale);
    descriptor delta = add_delta(g, a, dy);

    descriptor p = multiply(g, q, k, per_pair(g, CUDNN_DATA_FLOAT));
    p = apply(g, (pointwise){CUDNN_POINTWISE_MUL, p, scale});
    p = apply(g, (pointwise){CUDNN_POINTWISE_SUB, p, lse});
    p = apply(g, (pointwise){CUDNN_POINTWISE_EXP, a->causal ? hide_later_keys(g, p) : p});
    add_key_gradient(g, p, dy, &a->dv, type);

    descriptor ds = multiply(g, dy, v, per_pair(g, CUDNN_DATA_FLOAT));
    ds = apply(g, (pointwise){CUDNN_POINTWISE_SUB, ds, delta});
    ds = apply(g, (pointwise){CUDNN_POINTWISE_MUL, ds, p});
    ds = apply(g, (pointwise){CUDNN_POINTWISE_MUL, ds, scale});
    add_key_gradient(g, ds, q, &a->dk, type);

    descriptor dq = zeroed_tensor(g, per_head(g, seq, a->q->shape[3]));
    multiply(g, ds, reshape(g, k, *a->k, type), dq);
    add_pointwise(g, CUDNN_POINTWISE_IDENTITY, dq, NULL, 1, operand_tensor(g, &a->dq, *a->dq));
    offer_route(s, fastest_engine(s, g, "attention"));
}
