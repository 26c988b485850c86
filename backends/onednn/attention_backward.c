/* Backward attention as five matrix products and the steps between them, on whole matrices of p
 * and ds. oneDNN has no primitive that fuses them. */
#include "backends/onednn/tensor.h"

#include <ops/attention_backward.h>

enum { RANK = 4 };

/* A tensor of the call, or else memory of the job's own, as a step sees it. */
typedef struct value {
    ops_tensor view;
    const ops_tensor *const *member;
    dnnl_memory_t *own;
} value;

static value operand(const ops_tensor *const *member) {
    return (value){**member, member};
}

static value temporary(const ops_tensor *q, int64_t columns, dnnl_memory_t *memory) {
    int64_t shape[] = {q->shape[0], q->shape[1], q->shape[2], columns};
    return (value){ops_tensor_dense(OPS_F32, NULL, RANK, shape), NULL, memory};
}

static value transposed(value v) {
    v.view = ops_tensor_transposed(v.view);
    return v;
}

/* A dense value with each query as a channel. Only so does oneDNN have a fast kernel that
 * broadcasts along the keys. */
static value by_query(value v) {
    const int64_t *shape = v.view.shape;
    int64_t merged[] = {1, shape[0] * shape[1] * shape[2], v.view.rank == RANK ? shape[3] : 1};
    v.view = ops_tensor_dense(v.view.dtype, v.view.data, RANK - 1, merged);
    return v;
}

static dnnl_status_t bind(job *j, int argument, const value *v) {
    return v->member ? bind_tensor(j, argument, v->member, &v->view)
                     : bind_temporary(j, argument, v->own);
}

/* Completes the step that next_description() has started; `b` may be null. */
static dnnl_status_t connect(job *j, const value *a, int b_argument, const value *b,
                             const value *y) {
    DNNL(add_step(j));
    DNNL(bind(j, DNNL_ARG_SRC, a));
    DNNL(bind(j, DNNL_ARG_DST, y));
    return b ? bind(j, b_argument, b) : dnnl_success;
}

static dnnl_status_t multiply(job *j, value a, value b, value y, bool scaled) {
    DNNL(dnnl_matmul_primitive_desc_create(next_description(j), j->engine, describe(j, &a.view),
                                           describe(j, &b.view), NULL, describe(j, &y.view),
                                           scaled ? j->attributes : NULL));
    return connect(j, &a, DNNL_ARG_WEIGHTS, &b, &y);
}

static dnnl_status_t combine(job *j, dnnl_alg_kind_t how, value a, value b, value y) {
    DNNL(dnnl_binary_primitive_desc_create(next_description(j), j->engine, how,
                                           describe(j, &a.view), describe(j, &b.view),
                                           describe(j, &y.view), NULL));
    return connect(j, &a, DNNL_ARG_SRC_1, &b, &y);
}

static dnnl_status_t add_weights(job *j, value p) {
    const ops_attention_backward_args *a = j->args;
    DNNL(multiply(j, operand(&a->q), transposed(operand(&a->k)), p, true));
    if (a->causal) {
        dnnl_memory_t hidden = NULL;
        ops_tensor mask = ops_tensor_matrix(OPS_F32, NULL, a->q->shape[2], a->k->shape[2]);
        DNNL(combine(j, dnnl_binary_add, p, (value){with_rank(&mask, RANK), NULL, &hidden}, p));
        DNNL(fill_causal_mask(a->causal, &mask, hidden));
    }
    DNNL(combine(j, dnnl_binary_sub, by_query(p), by_query(operand(&a->lse)), by_query(p)));
    dnnl_memory_desc_t layout = describe(j, &p.view);
    DNNL(dnnl_eltwise_forward_primitive_desc_create(next_description(j), j->engine,
                                                    dnnl_forward_inference, dnnl_eltwise_exp,
                                                    layout, layout, 0, 0, NULL));
    return connect(j, &p, 0, NULL, &p);
}

static dnnl_status_t add_score_gradients(job *j, value p, value ds) {
    const ops_attention_backward_args *a = j->args;
    dnnl_memory_t memories[2] = {0};
    value products = temporary(a->q, a->y->shape[3], &memories[0]);
    value delta = temporary(a->q, 1, &memories[1]);
    DNNL(combine(j, dnnl_binary_mul, operand(&a->dy), operand(&a->y), products));
    DNNL(dnnl_reduction_primitive_desc_create(next_description(j), j->engine, dnnl_reduction_sum,
                                              describe(j, &products.view), describe(j, &delta.view),
                                              0, 0, NULL));
    DNNL(connect(j, &products, 0, NULL, &delta));
    DNNL(multiply(j, operand(&a->dy), transposed(operand(&a->v)), ds, false));
    DNNL(combine(j, dnnl_binary_sub, by_query(ds), by_query(delta), by_query(ds)));
    return combine(j, dnnl_binary_mul, ds, p, ds);
}

dnnl_status_t prepare_attention_backward(job *j) {
    const ops_attention_backward_args *a = j->args;
    if (j->blocked)
        return REFUSE(j, "matrices have no blocked layout");
    if (a->mask || a->key_lengths || a->dlse || a->accumulate || !a->dq || !a->dk || !a->dv ||
        a->q->shape[1] != a->k->shape[1] || a->q->dtype != OPS_F32)
        return REFUSE(
            j, "the adapter takes f32 without grouped heads, and of the options only causal");
    const int64_t *lse = a->lse->strides, *q = a->q->shape;
    if ((q[0] > 1 && lse[0] != q[1] * q[2]) || (q[1] > 1 && lse[1] != q[2]) ||
        (q[2] > 1 && lse[2] != 1))
        return REFUSE(j, "lse must be dense");
    if (!ops_tensor_elements(a->q) || !ops_tensor_elements(a->v))
        return REFUSE(j, "oneDNN has no empty sums");
    dnnl_memory_t memories[2] = {0};
    value p = temporary(a->q, a->k->shape[2], &memories[0]);
    value ds = temporary(a->q, a->k->shape[2], &memories[1]);
    DNNL(scale_products(j, a->scale, a->q));
    DNNL(add_weights(j, p));
    DNNL(add_score_gradients(j, p, ds));
    DNNL(multiply(j, transposed(p), operand(&a->dy), operand(&a->dv), false));
    DNNL(multiply(j, transposed(ds), operand(&a->q), operand(&a->dk), true));
    return multiply(j, ds, operand(&a->k), operand(&a->dq), true);
}
