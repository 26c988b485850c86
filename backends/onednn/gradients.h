/* The adapters of the gradients of pooling, activation, softmax and the norms. */
#ifndef OPS_BACKENDS_ONEDNN_GRADIENTS_H
#define OPS_BACKENDS_ONEDNN_GRADIENTS_H

#include "backends/onednn/onednn.h"

/* Where an adapter describes the forward primitive that a backward one is created from. */
static inline dnnl_primitive_desc_t *forward_hint(job *j) {
    return &j->steps[MAX_STEPS - 1].description;
}

static inline dnnl_status_t check_plain_gradient(job *j, int32_t accumulate, const ops_tensor *dx) {
    if (j->blocked || accumulate || !dx || dx->rank == 0 || ops_tensor_elements(dx) == 0)
        return REFUSE(j, "the adapter writes a dx that is not empty, in the caller's layout, and "
                         "does not accumulate");
    return dnnl_success;
}

/* Adds the step that has been described, with these two of its arguments. */
static inline dnnl_status_t bind_dy_and_dx(job *j, const ops_tensor *const *dy,
                                           const ops_tensor *const *dx) {
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_DIFF_DST, dy, *dy));
    return bind_tensor(j, DNNL_ARG_DIFF_SRC, dx, *dx);
}

/* Whether a scale or a shift is absent, or has a value for each element of x's last axis. */
static inline bool spans_row(const ops_tensor *t, const ops_tensor *x) {
    return !t || (t->rank == 1 && t->shape[0] == x->shape[x->rank - 1]);
}

dnnl_status_t prepare_pool_backward(job *j);
dnnl_status_t prepare_act_backward(job *j);
dnnl_status_t prepare_softmax_backward(job *j);
dnnl_status_t prepare_batchnorm_backward(job *j);
dnnl_status_t prepare_groupnorm_backward(job *j);
dnnl_status_t prepare_layernorm_backward(job *j);
dnnl_status_t prepare_rmsnorm_backward(job *j);

#endif
