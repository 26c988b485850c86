/* The adapters of the gradients of pooling, activation, softmax and the norms. */
#ifndef OPS_BACKENDS_CUDNN_GRADIENTS_H
#define OPS_BACKENDS_CUDNN_GRADIENTS_H

#include "peer.h"

void offer_pool_backward(search *s);
void offer_act_backward(search *s);
void offer_softmax_backward(search *s);
void offer_batchnorm_backward(search *s);
void offer_groupnorm_backward(search *s);
void offer_layernorm_backward(search *s);
void offer_rmsnorm_backward(search *s);

#endif
