/* What the adapters of convolution and its gradients share. */
#ifndef OPS_BACKENDS_CUDNN_CONV_H
#define OPS_BACKENDS_CUDNN_CONV_H

#include "graph.h"

#include <ops/conv.h>

/* cuDNN's three operations, by which tensor they compute. The filter slides over the large image,
 * so that is a transposed convolution's y. */
typedef enum conv_role { SMALL_IMAGE, LARGE_IMAGE, FILTER, CONV_ROLES } conv_role;

/* tensors[result] = alpha * the sum + beta * tensors[result]. `conv` gives the geometry, alpha and
 * beta, and its x the rank. */
void add_convolution(graph *g, const ops_conv_args *conv, conv_role result,
                     const descriptor tensors[CONV_ROLES]);

static inline descriptor image_operand(graph *g, const ops_tensor *const *member) {
    return operand_tensor(g, member, as_image(**member));
}

#endif
