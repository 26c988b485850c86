/* Convolution's gradients. oneDNN has fast kernels only for weights in a layout of its own, so a
 * reorder of weights that are not constant, or of their gradient, is part of the call. */
#include "backends/onednn/onednn.h"

#include <ops/conv_backward.h>

/* The forward convolution, which oneDNN wants as a hint. */
typedef struct forward {
    ops_conv_args conv;
    dnnl_dims_t stride, gaps, before, after;
    ops_tensor w;
    dnnl_memory_desc_t x, any_w, bias, y;
    dnnl_primitive_desc_t hint;
} forward;

#define FORWARD_OF(args, x_member, w_member)                                                       \
    {                                                                                              \
        .conv = {                                                                                  \
            .x = (args)->x_member,                                                                 \
            .w = (args)->w_member,                                                                 \
            .y = (args)->dy,                                                                       \
            .groups = (args)->groups,                                                              \
            .transposed = (args)->transposed                                                       \
        }                                                                                          \
    }
#define SET_AXES(f, args)                                                                          \
    for (int axis = 0; axis < (args)->dy->rank - 2; axis++)                                        \
    (f)->stride[axis] = (args)->stride[axis], (f)->gaps[axis] = (args)->dilation[axis] - 1,        \
    (f)->before[axis] = (args)->pad_before[axis],                                                  \
    (f)->after[axis] = (args)->pad_after[axis] - (args)->output_pad[axis]

static dnnl_alg_kind_t algorithm_of(const forward *f) {
    return f->conv.transposed ? dnnl_deconvolution_direct : dnnl_convolution_auto;
}

static dnnl_status_t describe_forward(job *j, forward *f, bool accumulate) {
    const ops_conv_args *c = &f->conv;
    if (accumulate)
        return REFUSE(j, "oneDNN's gradients cannot accumulate");
    if (ops_tensor_elements(c->x) == 0 || ops_tensor_elements(c->y) == 0)
        return REFUSE(j, "oneDNN leaves the output of an empty sum unwritten");
    if (has_gaps(c->x) || has_gaps(c->y))
        return REFUSE(j, "oneDNN's gradients need images without gaps");
    f->w = weights_view(c);
    f->x = describe_image(j, c->x), f->y = describe_image(j, c->y);
    f->any_w = describe_with_tag(j, &f->w, dnnl_format_tag_any);
    return (c->transposed ? dnnl_deconvolution_forward_primitive_desc_create
                          : dnnl_convolution_forward_primitive_desc_create)(
        &f->hint, j->engine, dnnl_forward_training, algorithm_of(f), f->x, f->any_w, f->bias, f->y,
        f->stride, f->gaps, f->before, f->after, NULL);
}

/* A step between the caller's weights and *own, whose layout the step `user` wants. */
static dnnl_status_t add_reorder(job *j, const_dnnl_primitive_desc_t user, int argument,
                                 const ops_tensor *const *member, const ops_tensor *view,
                                 dnnl_memory_t *own) {
    bool inward = argument == DNNL_ARG_WEIGHTS;
    const_dnnl_memory_desc_t callers = describe(j, view);
    const_dnnl_memory_desc_t wanted =
        dnnl_primitive_desc_query_md(user, dnnl_query_exec_arg_md, argument);
    if (!callers)
        return REFUSE(j, "oneDNN cannot describe these strides or types");
    DNNL(dnnl_reorder_primitive_desc_create(next_description(j), inward ? callers : wanted,
                                            j->engine, inward ? wanted : callers, j->engine, NULL));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, inward ? DNNL_ARG_FROM : DNNL_ARG_TO, member, view));
    return bind_temporary(j, inward ? DNNL_ARG_TO : DNNL_ARG_FROM, own);
}

dnnl_status_t prepare_conv_backward_data(job *j) {
    const ops_conv_backward_data_args *args = j->args;
    forward f = FORWARD_OF(args, dx, w);
    SET_AXES(&f, args);
    DNNL(describe_forward(j, &f, args->accumulate));
    /* It waits in the place of the last step, where the job will free it. */
    bool reorders = !j->constant_weights && !j->blocked;
    dnnl_primitive_desc_t *gradient = &j->steps[reorders].description;
    dnnl_status_t status =
        (args->transposed ? dnnl_deconvolution_backward_data_primitive_desc_create
                          : dnnl_convolution_backward_data_primitive_desc_create)(
            gradient, j->engine, algorithm_of(&f), f.x, f.any_w, f.y, f.stride, f.gaps, f.before,
            f.after, f.hint, NULL);
    dnnl_primitive_desc_destroy(f.hint);
    DNNL(status);

    dnnl_memory_t own = NULL;
    if (reorders)
        DNNL(add_reorder(j, *gradient, DNNL_ARG_WEIGHTS, &args->w, &f.w, &own));
    DNNL(add_step(j));
    DNNL(reorders ? bind_temporary(j, DNNL_ARG_WEIGHTS, &own)
                  : bind_tensor(j, DNNL_ARG_WEIGHTS, &args->w, &f.w));
    DNNL(bind_tensor(j, DNNL_ARG_DIFF_DST, &args->dy, args->dy));
    return bind_tensor(j, DNNL_ARG_DIFF_SRC, &args->dx, args->dx);
}

dnnl_status_t prepare_conv_backward_weights(job *j) {
    const ops_conv_backward_weights_args *args = j->args;
    if (!args->dw)
        return REFUSE(j, "oneDNN has no bias gradient without the weights'");
    if (args->dbias && has_gaps(args->dbias))
        return REFUSE(j, "oneDNN writes a bias gradient as dense, whatever its strides");
    forward f = FORWARD_OF(args, x, dw);
    SET_AXES(&f, args);
    if (args->dbias && !(f.bias = describe(j, args->dbias)))
        return REFUSE(j, "oneDNN cannot describe these strides or types");
    DNNL(describe_forward(j, &f, args->accumulate));
    dnnl_status_t status =
        (args->transposed ? dnnl_deconvolution_backward_weights_primitive_desc_create
                          : dnnl_convolution_backward_weights_primitive_desc_create)(
            next_description(j), j->engine, algorithm_of(&f), f.x, f.any_w, f.bias, f.y, f.stride,
            f.gaps, f.before, f.after, f.hint, NULL);
    dnnl_primitive_desc_destroy(f.hint);
    DNNL(status);

    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, &args->x, args->x));
    DNNL(bind_tensor(j, DNNL_ARG_DIFF_DST, &args->dy, args->dy));
    if (args->dbias)
        DNNL(bind_tensor(j, DNNL_ARG_DIFF_BIAS, &args->dbias, args->dbias));
    if (j->blocked)
        return bind_tensor(j, DNNL_ARG_DIFF_WEIGHTS, &args->dw, &f.w);
    dnnl_memory_t own = NULL;
    DNNL(bind_temporary(j, DNNL_ARG_DIFF_WEIGHTS, &own));
    return add_reorder(j, j->steps[0].description, DNNL_ARG_DIFF_WEIGHTS, &args->dw, &f.w, &own);
}
