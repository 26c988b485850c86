/* The adapters of attention and the tensor operators. */
#ifndef OPS_BACKENDS_ONEDNN_TENSOR_H
#define OPS_BACKENDS_ONEDNN_TENSOR_H

#include "backends/onednn/onednn.h"

dnnl_status_t prepare_attention(job *j);
dnnl_status_t prepare_copy(job *j);
dnnl_status_t prepare_binary(job *j);
dnnl_status_t prepare_reduce(job *j);
dnnl_status_t prepare_resize(job *j);

#endif
