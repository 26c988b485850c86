#include "tensor/types.h"

ops_status check_fits_f32(const char *name, const ops_tensor *tensor) {
    if (tensor && (!is_float(tensor->dtype) || tensor->dtype == OPS_F64))
        return UNSUPPORTED("%s's type (%s) must be f32, f16 or bf16", name,
                           dtype_names[tensor->dtype]);
    return OPS_OK;
}

ops_status check_index_type(const char *name, const ops_tensor *tensor) {
    if (tensor && tensor->dtype != OPS_S32 && tensor->dtype != OPS_S64)
        return INVALID("%s's type (%s) must be s32 or s64", name, dtype_names[tensor->dtype]);
    return OPS_OK;
}

ops_status check_same_type(const char *name, const ops_tensor *tensor, const char *model_name,
                           const ops_tensor *model) {
    if (tensor->dtype != model->dtype)
        return UNSUPPORTED("%s's type (%s) must be %s's (%s)", name, dtype_names[tensor->dtype],
                           model_name, dtype_names[model->dtype]);
    return OPS_OK;
}

ops_status check_choice(const char *name, int value, int last) {
    if (value < 0 || value > last)
        return INVALID("%s (%d) must be from 0 to %d", name, value, last);
    return OPS_OK;
}

ops_status check_reserved(int32_t value) {
    return value ? INVALID("reserved (%d) must be 0", value) : OPS_OK;
}
