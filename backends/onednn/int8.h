/* The scales and zero points of an int8 product, as attributes of its primitive. */
#ifndef OPS_BACKENDS_ONEDNN_INT8_H
#define OPS_BACKENDS_ONEDNN_INT8_H

#include "backends/onednn/onednn.h"

/* Sets the job's attributes, which exist. `channel_mask` has the axes of the weights that make up
 * the output channels. */
dnnl_status_t describe_quantization(job *j, int channel_mask);

/* Gives the last step the scales, the zero points, and the bias as an f32 vector. */
dnnl_status_t bind_quantization(job *j);

#endif
