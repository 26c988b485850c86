#include "core/arguments.h"

#include <inttypes.h>

ops_status check_flag(const char *name, int32_t value) {
    return (unsigned)value > 1 ? INVALID("%s (%d) must be 0 or 1", name, value) : OPS_OK;
}

ops_status check_axis_value(const char *name, int axis, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high)
        return INVALID("%s[%d] (%" PRId64 ") must be from %" PRId64 " to %" PRId64, name, axis,
                       value, low, high);
    return OPS_OK;
}

ops_status resolve_axis(int given, const ops_tensor *x, int *axis) {
    if (given < -x->rank || given >= x->rank)
        return INVALID("axis (%d) must be one of the %d axes of x (%s)", given, x->rank,
                       SHAPE_TEXT(x));
    *axis = given < 0 ? given + x->rank : given;
    return OPS_OK;
}

ops_status narrow_argument(const char *name, int64_t value, int32_t *argument) {
    if (value < INT32_MIN || value > INT32_MAX)
        return INVALID("%s (%" PRId64 ") must fit 32 bits", name, value);
    *argument = (int32_t)value;
    return OPS_OK;
}

bool needs_nhwc(const ops_tensor *tensor) {
    ops_tensor nhwc = ops_tensor_channels_last(tensor->dtype, NULL, tensor->rank, tensor->shape);
    ops_tensor nchw = ops_tensor_dense(tensor->dtype, NULL, tensor->rank, tensor->shape);
    return same_layout(tensor, &nhwc) && !same_layout(tensor, &nchw);
}

ops_status check_floats_are_f32(const void *args) {
    call c;
    TRY(read_call(args, &c));
    for (int i = 0; i < c.op->operand_count; i++) {
        const ops_tensor *tensor = operand_of(&c, i);
        if (tensor && is_float(tensor->dtype) && tensor->dtype != OPS_F32)
            return UNSUPPORTED("the type of %s (%s) must be f32 on the CPU", c.op->operands[i].name,
                               dtype_names[tensor->dtype]);
    }
    return OPS_OK;
}
