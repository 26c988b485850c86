#include "core/arguments.h"

#include <inttypes.h>

ops_status check_flag(const char *name, int32_t value) {
    return (unsigned)value > 1 ? INVALID("%s (%d) must be 0 or 1", name, value) : OPS_OK;
}

ops_status check_choice(const char *name, int value, int last) {
    if (value < 0 || value > last)
        return INVALID("%s (%d) must be from 0 to %d", name, value, last);
    return OPS_OK;
}

ops_status check_reserved(int32_t value) {
    return value ? INVALID("reserved (%d) must be 0", value) : OPS_OK;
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
