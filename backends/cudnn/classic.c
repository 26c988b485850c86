#include "classic.h"

const float replace[2] = {1, 0};

bool describe_classic(const peer *p, ops_tensor view, cudnnTensorDescriptor_t *d) {
    int shape[OPS_MAX_RANK], strides[OPS_MAX_RANK];
    for (int axis = 0; axis < view.rank; axis++) {
        shape[axis] = (int)view.shape[axis], strides[axis] = (int)view.strides[axis];
        if (shape[axis] != view.shape[axis] || strides[axis] != view.strides[axis])
            return complain(p, "cuDNN's sizes and strides have 32 bits");
    }
    cudnnDataType_t type;
    return find_cudnn_type(p, view.dtype, &type) && cudnn_ok(p, cudnnCreateTensorDescriptor(d)) &&
           cudnn_ok(p, cudnnSetTensorNdDescriptor(*d, type, view.rank, shape, strides));
}

static void release_classic(step *self) {
    classic_step *c = (classic_step *)self;
    cudnnTensorDescriptor_t tensors[] = {c->x, c->y, c->channels};
    for (int i = 0; i < 3; i++)
        if (tensors[i])
            cudnnDestroyTensorDescriptor(tensors[i]);
    if (c->activation)
        cudnnDestroyActivationDescriptor(c->activation);
    if (c->pooling)
        cudnnDestroyPoolingDescriptor(c->pooling);
}

classic_step *create_classic(const peer *p, const char *name,
                             bool (*run)(const step *self, const peer *p, const void *args),
                             ops_tensor x, ops_tensor y) {
    classic_step *c = duplicate(&(classic_step){.step = {run, release_classic}}, sizeof *c);
    snprintf(c->step.name, sizeof c->step.name, "%s", name);
    if (describe_classic(p, x, &c->x) && describe_classic(p, y, &c->y))
        return c;
    destroy_step(&c->step);
    return NULL;
}

void offer_classic(search *s, classic_step *c, bool ready) {
    if (ready)
        offer_step(s, &c->step);
    else
        destroy_step((step *)c);
}
