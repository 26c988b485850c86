#ifndef OPS_BACKENDS_CUDNN_ATTENTION_H
#define OPS_BACKENDS_CUDNN_ATTENTION_H

#include "peer.h"

void offer_attention(search *s);
void offer_attention_backward(search *s);

#endif
