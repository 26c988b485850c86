#include "tensor/types.h"

ops_status check_fits_f32(const char *name, const ops_tensor *tensor) {
    if (tensor && (!is_float(tensor->dtype) || tensor->dtype == OPS_F64))
        return UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16", name,
                           dtype_names[tensor->dtype]);
    return OPS_OK;
}

ops_status check_index_type(const char *name, const ops_tensor *tensor) {
    if (tensor && tensor->dtype != OPS_S32 && tensor->dtype != OPS_S64)
        return INVALID("the type of %s (%s) must be s32 or s64", name, dtype_names[tensor->dtype]);
    return OPS_OK;
}

ops_status check_same_type(const char *name, const ops_tensor *tensor, const char *model_name,
                           const ops_tensor *model) {
    if (tensor->dtype != model->dtype)
        return UNSUPPORTED("the type of %s (%s) must be that of %s (%s)", name,
                           dtype_names[tensor->dtype], model_name, dtype_names[model->dtype]);
    return OPS_OK;
}
