/* Attention as a matrix product, a softmax in place, and another product. */
#include "backends/onednn/tensor.h"

enum { GROUPED_RANK = 5 };

/* (n, heads, tokens, width) as (n, groups, heads of a group, tokens, width). With one query, the
 * heads of a group are the rows of one product. */
static ops_tensor grouped(const ops_attention_args *a, const ops_tensor *t) {
    ops_tensor four = with_rank(t, 4), view = with_rank(t, GROUPED_RANK);
    int64_t groups = four.shape[1] > 1 ? a->k->shape[1] : 1;
    view.shape[0] = four.shape[0], view.strides[0] = four.strides[0];
    view.shape[1] = groups, view.shape[2] /= groups;
    view.strides[1] = view.shape[2] * view.strides[2];
    if (a->q->shape[2] == 1 && t != a->k && t != a->v) {
        view.shape[3] = view.shape[2], view.strides[3] = view.strides[2];
        view.shape[2] = 1, view.strides[2] = view.strides[1];
    }
    return view;
}

dnnl_status_t fill_causal_mask(ops_causal causal, const ops_tensor *matrix, dnnl_memory_t memory) {
    int64_t seq = matrix->shape[0], keys = matrix->shape[1];
    int64_t shift = causal == OPS_CAUSAL_BOTTOM_RIGHT ? keys - seq : 0;
    void *data;
    DNNL(dnnl_memory_get_data_handle(memory, &data));
    for (int64_t i = 0; i < seq; i++)
        for (int64_t key = 0; key < keys; key++)
            ((float *)data)[i * keys + key] = key <= i + shift ? 0 : -INFINITY;
    return dnnl_success;
}

dnnl_status_t scale_products(job *j, float scale, const ops_tensor *q) {
    scale = isnan(scale) ? 1 / sqrtf((float)q->shape[3]) : scale;
    DNNL(dnnl_post_ops_create(&j->post_ops));
    DNNL(dnnl_post_ops_append_eltwise(j->post_ops, dnnl_eltwise_linear, scale, 0));
    DNNL(dnnl_primitive_attr_create(&j->attributes));
    return dnnl_primitive_attr_set_post_ops(j->attributes, j->post_ops);
}

static dnnl_status_t add_scores(job *j, dnnl_memory_desc_t layout, dnnl_memory_t *scores) {
    const ops_attention_args *a = j->args;
    ops_tensor q = grouped(a, a->q), k = ops_tensor_transposed(grouped(a, a->k));
    DNNL(scale_products(j, a->scale, a->q));
    DNNL(dnnl_matmul_primitive_desc_create(next_description(j), j->engine, describe(j, &q),
                                           describe(j, &k), NULL, layout, j->attributes));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, &a->q, &q));
    DNNL(bind_tensor(j, DNNL_ARG_WEIGHTS, &a->k, &k));
    return bind_temporary(j, DNNL_ARG_DST, scores);
}

/* A step of its own: as a post-op, a broadcast mask sends the product to oneDNN's reference code.
 */
static dnnl_status_t add_mask(job *j, dnnl_memory_desc_t layout, dnnl_memory_t scores) {
    const ops_attention_args *a = j->args;
    ops_tensor causal = ops_tensor_matrix(OPS_F32, NULL, a->q->shape[2], a->k->shape[2]);
    ops_tensor mask = a->mask ? grouped(a, a->mask) : with_rank(&causal, GROUPED_RANK);
    DNNL(dnnl_binary_primitive_desc_create(next_description(j), j->engine, dnnl_binary_add, layout,
                                           describe(j, &mask), layout, NULL));
    DNNL(add_step(j));
    DNNL(bind_temporary(j, DNNL_ARG_SRC_0, &scores));
    DNNL(bind_temporary(j, DNNL_ARG_DST, &scores));
    if (a->mask)
        return bind_tensor(j, DNNL_ARG_SRC_1, &a->mask, &mask);
    dnnl_memory_t hidden = NULL;
    DNNL(bind_temporary(j, DNNL_ARG_SRC_1, &hidden));
    return fill_causal_mask(a->causal, &causal, hidden);
}

dnnl_status_t prepare_attention(job *j) {
    const ops_attention_args *a = j->args;
    if (j->blocked)
        return REFUSE(j, "matrices have no blocked layout");
    if (a->key_lengths || a->lse || (a->mask && (a->causal || a->mask->dtype == OPS_BOOL)))
        return REFUSE(j, "the adapter takes one added or causal mask, and no lengths or lse");
    if (!ops_tensor_elements(a->q) || !ops_tensor_elements(a->v) ||
        (a->causal == OPS_CAUSAL_BOTTOM_RIGHT && a->q->shape[2] > a->k->shape[2]))
        return REFUSE(j, "oneDNN has no empty sums or softmax of no keys");
    if (a->y->dtype == OPS_BF16 && may_use(dnnl_cpu_isa_avx512_core) &&
        !may_use(dnnl_cpu_isa_avx512_core_bf16))
        return REFUSE(j,
                      "oneDNN's product of f32 and bf16 uses an instruction that this CPU lacks");
    ops_tensor v = grouped(a, a->v), y = grouped(a, a->y), shape = y;
    shape.dtype = OPS_F32, shape.shape[GROUPED_RANK - 1] = a->k->shape[2];
    dnnl_memory_desc_t layout = describe_with_tag(j, &shape, dnnl_abcde);
    dnnl_memory_t scores = NULL;
    DNNL(add_scores(j, layout, &scores));
    if (a->mask || a->causal)
        DNNL(add_mask(j, layout, scores));

    DNNL(dnnl_softmax_forward_primitive_desc_create(next_description(j), j->engine,
                                                    dnnl_forward_inference, dnnl_softmax_accurate,
                                                    layout, layout, GROUPED_RANK - 1, NULL));
    DNNL(add_step(j));
    DNNL(bind_temporary(j, DNNL_ARG_SRC, &scores));
    DNNL(bind_temporary(j, DNNL_ARG_DST, &scores));

    DNNL(dnnl_matmul_primitive_desc_create(next_description(j), j->engine, layout, describe(j, &v),
                                           NULL, describe(j, &y), NULL));
    DNNL(add_step(j));
    DNNL(bind_temporary(j, DNNL_ARG_SRC, &scores));
    DNNL(bind_tensor(j, DNNL_ARG_WEIGHTS, &a->v, &v));
    return bind_tensor(j, DNNL_ARG_DST, &a->y, &y);
}
