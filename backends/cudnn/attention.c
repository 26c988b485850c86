/* Attention, spelt out as the graph that cuDNN recognizes and runs as one fused kernel. */
#include "attention.h"

#include "graph.h"

#include <ops/attention.h>

enum { RANK = 4, TOKEN_AXIS = 2, KEY_AXIS = 3 };

/* A virtual tensor with so many columns for each query. */
static descriptor per_query(graph *g, int64_t columns, cudnnDataType_t type) {
    const int64_t *q = ((const ops_attention_args *)g->args)->q->shape;
    ops_tensor t = ops_tensor_dense(OPS_F32, NULL, RANK, (int64_t[]){q[0], q[1], q[2], columns});
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, RANK, t.shape);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, RANK, t.strides);
    set_integer(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, MAX_BINDINGS + 1 + g->descriptor_count);
    set_integer(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return finalize(g, d);
}

static descriptor per_pair(graph *g, cudnnDataType_t type) {
    return per_query(g, ((const ops_attention_args *)g->args)->k->shape[TOKEN_AXIS], type);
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

static descriptor reduce_keys(graph *g, cudnnReduceTensorOp_t function, descriptor x) {
    descriptor how = graph_descriptor(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set_attribute(g, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
                  &function);
    set_type(g, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    descriptor y = per_query(g, 1, CUDNN_DATA_FLOAT);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(g, how));
    add_operation(g, d);
    return y;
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

void offer_attention(search *s) {
    const ops_attention_args *a = s->args;
    cudnnDataType_t type;
    if (a->mask || a->key_lengths || a->lse || a->causal == OPS_CAUSAL_BOTTOM_RIGHT ||
        a->q->dtype == OPS_F32) {
        complain(s->peer,
                 "the adapter takes f16 or bf16, and of the options only a top-left causal mask");
        return;
    }
    if (!find_cudnn_type(s->peer, a->q->dtype, &type))
        return;
    graph *g = graph_create(s);
    descriptor q = operand_tensor(g, &a->q, *a->q);
    descriptor k = operand_tensor(g, &a->k, ops_tensor_transposed(*a->k));
    descriptor scores = multiply(g, q, k, per_pair(g, CUDNN_DATA_FLOAT));
    float scale = isnan(a->scale) ? 1 / sqrtf((float)a->q->shape[3]) : a->scale;
    scores = apply(g, (pointwise){CUDNN_POINTWISE_MUL, scores, scalar_tensor(g, RANK, scale)});
    descriptor weights = softmax(g, a->causal ? hide_later_keys(g, scores) : scores, type);
    descriptor v = operand_tensor(g, &a->v, *a->v);
    multiply(g, weights, v, operand_tensor(g, &a->y, *a->y));
    offer_route(s, fastest_engine(s, g, "attention"));
}
