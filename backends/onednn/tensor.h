/* The adapters of attention and the tensor operators. */
#ifndef OPS_BACKENDS_ONEDNN_TENSOR_H
#define OPS_BACKENDS_ONEDNN_TENSOR_H

#include "backends/onednn/onednn.h"

#include <ops/attention.h>

/* Makes the job's attributes multiply a product by attention's scale. */
dnnl_status_t scale_products(job *j, float scale, const ops_tensor *q);

/* Fills an f32 matrix of that shape with what a causal mask adds to the scores. */
dnnl_status_t fill_causal_mask(ops_causal causal, const ops_tensor *matrix, dnnl_memory_t memory);

dnnl_status_t prepare_attention(job *j);
dnnl_status_t prepare_attention_backward(job *j);
dnnl_status_t prepare_copy(job *j);
dnnl_status_t prepare_binary(job *j);
dnnl_status_t prepare_reduce(job *j);
dnnl_status_t prepare_resize(job *j);

#endif
