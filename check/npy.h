/* NumPy's .npy files, to and from tensors on the host. NumPy has no bfloat16, so such a tensor is
 * written as float32, and read from that or from its raw bits. */
#ifndef OPS_CHECK_NPY_H
#define OPS_CHECK_NPY_H

#include "check/job.h"

/* Such as "float32". */
const char *npy_type_name(ops_dtype dtype);

bool npy_write(const char *path, const ops_tensor *t);

/* The file must have the tensor's shape and type. A failure's message starts with the path. */
bool npy_read(const char *path, const ops_tensor *t);

#endif
