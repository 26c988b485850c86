/* Convolutions that feed one another. */
#ifndef OPS_CONV_CHAIN_H
#define OPS_CONV_CHAIN_H

#include <ops/conv.h>

#define OPS_MAX_CHAIN 4

/* Runs up to OPS_MAX_CHAIN convolutions, each of which has the y of the one before as its x. Only
 * the last y is a result: the others must have memory, but what they hold afterwards is
 * unspecified.
 *
 * Where those would overflow a CPU's caches, as in MobileNet's blocks of 1x1, depthwise and 1x1
 * layers, a few rows at a time go through all the layers. That takes 2-D channels-last images,
 * packed weights, no residual or beta before the last layer, and a last y that lies apart from the
 * first x. Otherwise, and while calls are logged, it is ops_conv() on each. */
OPS_API ops_status ops_conv_chain(ops_context *context, const ops_conv_args *const *layers,
                                  int count);

#endif
