/* Steps that call one of cuDNN's functions from before the graph API. */
#ifndef OPS_BACKENDS_CUDNN_CLASSIC_H
#define OPS_BACKENDS_CUDNN_CLASSIC_H

#include "graph.h"

/* Descriptors that a function does not take are null. */
typedef struct classic_step {
    step step;
    cudnnTensorDescriptor_t x, y, channels;
    cudnnActivationDescriptor_t activation;
    cudnnPoolingDescriptor_t pooling;
    int mode; /* the function's own enumeration */
} classic_step;

/* The factors of the result, and of what the output held. */
extern const float replace[2];

/* Null if cuDNN cannot describe x or y. */
classic_step *create_classic(const peer *p, const char *name,
                             bool (*run)(const step *self, const peer *p, const void *args),
                             ops_tensor x, ops_tensor y);

bool describe_classic(const peer *p, ops_tensor view, cudnnTensorDescriptor_t *d);

/* Offers the step if it is `ready`, and else destroys it. */
void offer_classic(search *s, classic_step *c, bool ready);

#endif
