/* GEMM and convolution, with the epilogue as post-ops. */
#include "backends/onednn/int8.h"

/* A tensor of the epilogue: the member that points to it, and its shape as oneDNN wants it. */
typedef struct term {
    const ops_tensor *const *member;
    ops_tensor view;
    int argument; /* once it is a post-op's */
} term;

typedef struct epilogue {
    term scale, bias, residual;
    float alpha, beta, clamp_min, clamp_max, slope;
    ops_residual_mode residual_mode;
    ops_activation act;
    bool native_bias; /* the primitive's own, which comes before any post-op */
    bool is_int8;     /* the scale and the bias are then left to bind_quantization() */
} epilogue;

#define EPILOGUE_OF(args)                                                                          \
    {                                                                                              \
        {&(args)->scale}, {&(args)->bias}, {&(args)->residual}, (args)->alpha, (args)->beta,       \
            (args)->clamp_min, (args)->clamp_max, (args)->slope, (args)->residual_mode,            \
            (args)->act, (args)->bias && !(args)->scale && (args)->alpha == 1                      \
    }

static dnnl_status_t append_term(job *j, dnnl_alg_kind_t algorithm, term *t, bool is_image) {
    if (!*t->member)
        return dnnl_success;
    t->argument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(dnnl_post_ops_len(j->post_ops)) | DNNL_ARG_SRC_1;
    dnnl_memory_desc_t layout = is_image ? describe_image(j, &t->view) : describe(j, &t->view);
    return layout ? dnnl_post_ops_append_binary(j->post_ops, algorithm, layout)
                  : dnnl_unimplemented;
}

static dnnl_status_t make_attributes(job *j, epilogue *e, const ops_tensor *y) {
    DNNL(dnnl_post_ops_create(&j->post_ops));
    const ops_tensor *residual = *e->residual.member;
    bool early = e->residual_mode == OPS_RESIDUAL_ADD;
    bool in_place = residual && residual->data == y->data;
    if (in_place && !early)
        return REFUSE(j, "oneDNN takes a residual in place only as a sum");
    const ops_tensor *bias = *e->bias.member;
    for (int axis = 0; bias && axis < bias->rank; axis++)
        if (bias->shape[axis] > 1 &&
            bias->strides[axis] !=
                ops_tensor_dense(bias->dtype, NULL, bias->rank, bias->shape).strides[axis])
            return REFUSE(j, "oneDNN reads a bias as dense, whatever its strides");
    if (e->alpha != 1)
        DNNL(dnnl_post_ops_append_eltwise(j->post_ops, dnnl_eltwise_linear, e->alpha, 0));
    if (!e->is_int8)
        DNNL(append_term(j, dnnl_binary_mul, &e->scale, false));
    if (!e->native_bias)
        DNNL(append_term(j, dnnl_binary_add, &e->bias, false));
    if (e->beta != 0 || in_place)
        DNNL(dnnl_post_ops_append_sum(j->post_ops, e->beta + (float)in_place, 0,
                                      dnnl_data_type_undef));
    if (early && !in_place)
        DNNL(append_term(j, dnnl_binary_add, &e->residual, true));
    DNNL(append_activation(j->post_ops, &(ops_act_args)ACT_OF(e)));
    if (!early)
        DNNL(append_term(
            j, e->residual_mode == OPS_RESIDUAL_MUL_AFTER ? dnnl_binary_mul : dnnl_binary_add,
            &e->residual, true));
    DNNL(dnnl_primitive_attr_create(&j->attributes));
    return dnnl_primitive_attr_set_post_ops(j->attributes, j->post_ops);
}

/* Tells floats from int8, which has a bias of the primitive's own, and refuses the other forms. */
static dnnl_status_t choose_form(job *j, epilogue *e, const ops_tensor *x, const ops_tensor *y,
                                 bool has_other_scales) {
    const ops_tensor *bias = *e->bias.member, *residual = *e->residual.member;
    e->is_int8 = x->dtype == OPS_U8 || x->dtype == OPS_S8;
    if (has_other_scales || x->dtype == OPS_F8_E4M3)
        return REFUSE(j, "the adapter has no FP8, no groups of weights and no quantized residual");
    if (!e->is_int8)
        return dnnl_success;
    if (y->dtype == OPS_S32 && bias)
        return REFUSE(j, "oneDNN adds a bias in f32, so an s32 output would not be exact");
    if ((bias && bias->dtype != OPS_S32 && e->alpha != 1) ||
        (residual && ops_dtype_size(residual->dtype) == 1))
        return REFUSE(j, "the adapter has no alpha before a float bias, and no integer residual");
    e->native_bias = bias;
    e->bias.view.dtype = OPS_F32;
    return dnnl_success;
}

static dnnl_status_t bind_terms(job *j, epilogue *e) {
    if (e->is_int8)
        DNNL(bind_quantization(j));
    else if (e->native_bias)
        e->bias.argument = DNNL_ARG_BIAS;
    const term *terms[] = {&e->scale, &e->bias, &e->residual};
    for (int i = 0; i < 3; i++)
        if (terms[i]->argument)
            DNNL(bind_tensor(j, terms[i]->argument, terms[i]->member, &terms[i]->view));
    return dnnl_success;
}

static void widen(term *t, int rank) {
    if (*t->member)
        t->view = with_rank(*t->member, rank);
}

static dnnl_memory_desc_t describe_weights(job *j, const ops_tensor *w) {
    return j->constant_weights ? describe_with_tag(j, w, dnnl_format_tag_any) : describe(j, w);
}

dnnl_status_t prepare_gemm(job *j) {
    const ops_gemm_args *g = j->args;
    int rank = g->y->rank;
    if (j->blocked)
        return REFUSE(j, "matrices have no blocked layout");
    if (ops_tensor_elements(g->a) == 0)
        return REFUSE(j, "oneDNN leaves the output of an empty sum unwritten");
    epilogue e = EPILOGUE_OF(g);
    widen(&e.scale, rank), widen(&e.bias, rank), widen(&e.residual, rank);
    if (g->b->dtype == OPS_U8 && g->y->dtype == OPS_S32)
        return REFUSE(j, "with u8 weights, oneDNN rounds an s32 output to f32");
    bool is_weight_only = ops_dtype_size(g->a->dtype) > 1 && ops_dtype_size(g->b->dtype) == 1;
    DNNL(choose_form(j, &e, g->a, g->y,
                     is_weight_only || g->group_scale || g->residual_scale ||
                         g->residual_zero_point));
    DNNL(make_attributes(j, &e, g->y));
    if (e.is_int8)
        DNNL(describe_quantization(j, 1 << (rank - 1)));
    ops_tensor a = with_rank(g->a, rank), b = with_rank(g->b, rank);
    DNNL(dnnl_matmul_primitive_desc_create(
        next_description(j), j->engine, describe(j, &a), describe_weights(j, &b),
        e.native_bias ? describe(j, &e.bias.view) : NULL, describe(j, g->y), j->attributes));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, &g->a, &a));
    DNNL(bind_tensor(j, DNNL_ARG_WEIGHTS, &g->b, &b));
    DNNL(bind_tensor(j, DNNL_ARG_DST, &g->y, g->y));
    return bind_terms(j, &e);
}

ops_tensor weights_view(const ops_conv_args *c) {
    ops_tensor w = with_rank(c->w, c->w->rank + 1);
    w.shape[0] = c->groups, w.shape[1] /= c->groups, w.strides[0] = w.shape[1] * w.strides[1];
    if (c->transposed) {
        ops_tensor stored = w;
        w.shape[1] = stored.shape[2], w.strides[1] = stored.strides[2];
        w.shape[2] = stored.shape[1], w.strides[2] = stored.strides[1];
    }
    return c->groups > 1 ? w : with_rank(&w, c->w->rank);
}

static void along_channels(term *t, int rank) {
    if (!*t->member)
        return;
    ops_tensor vector = with_rank(*t->member, 1);
    t->view =
        ops_tensor_dense(vector.dtype, vector.data, rank, (int64_t[]){1, vector.shape[0], 1, 1, 1});
    t->view.strides[1] = vector.strides[0];
}

static bool has_vnni(void) {
    return may_use(dnnl_cpu_isa_avx2_vnni) || may_use(dnnl_cpu_isa_avx512_core_vnni);
}

dnnl_status_t prepare_conv(job *j) {
    const ops_conv_args *c = j->args;
    int rank = c->y->rank;
    if (ops_tensor_elements(c->x) == 0)
        return REFUSE(j, "oneDNN leaves the output of an empty sum unwritten");
    if (c->transposed && has_gaps(c->y))
        return REFUSE(j, "oneDNN's transposed convolution overruns its heap for a padded output");
    if ((c->transposed || c->x->dtype == OPS_BF16) && has_gaps(c->x))
        return REFUSE(j, "oneDNN's transposed and bf16 convolutions misread an x with gaps");
    if (ops_dtype_size(c->x->dtype) == 1 && c->x->shape[1] == 1 && c->y->strides[1] != 1)
        return REFUSE(j, "oneDNN can leave a channels-first y unwritten for one int8 channel");
    epilogue e = EPILOGUE_OF(c);
    e.native_bias = e.native_bias && ops_tensor_elements(c->bias) == c->y->shape[1];
    along_channels(&e.scale, rank), along_channels(&e.bias, rank), widen(&e.residual, rank);
    if (c->transposed && ops_dtype_size(c->x->dtype) == 1)
        return REFUSE(j, "oneDNN's transposed int8 convolution errs on some ordinary data");
    if (c->x->dtype == OPS_S8 && !has_vnni())
        return REFUSE(j, "without VNNI, oneDNN drops the weights' lowest bit if the input is s8");
    DNNL(choose_form(j, &e, c->x, c->y, c->residual_scale || c->residual_zero_point));
    if (e.native_bias)
        e.bias.view =
            e.is_int8 ? ops_tensor_vector(OPS_F32, NULL, c->y->shape[1]) : with_rank(c->bias, 1);
    DNNL(make_attributes(j, &e, c->y));
    if (e.is_int8)
        DNNL(describe_quantization(j, c->groups > 1 ? 3 : 1));

    dnnl_dims_t stride, gaps, before, after;
    for (int axis = 0; axis < rank - 2; axis++) {
        stride[axis] = c->stride[axis], gaps[axis] = c->dilation[axis] - 1;
        before[axis] = c->pad_before[axis], after[axis] = c->pad_after[axis] - c->output_pad[axis];
    }
    ops_tensor w = weights_view(c);
    DNNL((c->transposed ? dnnl_deconvolution_forward_primitive_desc_create
                        : dnnl_convolution_forward_primitive_desc_create)(
        next_description(j), j->engine, dnnl_forward_inference,
        c->transposed ? dnnl_deconvolution_direct : dnnl_convolution_auto, describe_image(j, c->x),
        describe_weights(j, &w), e.native_bias ? describe(j, &e.bias.view) : NULL,
        describe_image(j, c->y), stride, gaps, before, after, j->attributes));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, &c->x, c->x));
    DNNL(bind_tensor(j, DNNL_ARG_WEIGHTS, &c->w, &w));
    DNNL(bind_tensor(j, DNNL_ARG_DST, &c->y, c->y));
    return bind_terms(j, &e);
}
