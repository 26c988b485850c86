#ifndef PROVIDER_CLAIM_H
#define PROVIDER_CLAIM_H

#include "base.h"

/* Tells ONNX Runtime which groups of nodes the provider runs. */
OrtStatus *claim_nodes(const OrtGraph *model, OrtEpGraphSupportInfo *support);

#endif
