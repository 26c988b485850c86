/* Checks of single arguments that several operators share. */
#ifndef OPS_CORE_ARGUMENTS_H
#define OPS_CORE_ARGUMENTS_H

#include "core/operator.h"

ops_status check_flag(const char *name, int32_t value);
ops_status check_reserved(int32_t value);

/* Checks an enum whose values are 0 to `last`. */
ops_status check_choice(const char *name, int value, int last);

/* Checks one entry of an array that has a value for each spatial axis. */
ops_status check_axis_value(const char *name, int axis, int64_t value, int64_t low, int64_t high);

/* Checks an axis argument, which counts from the end if it is negative. */
ops_status resolve_axis(int given, const ops_tensor *x, int *axis);

/* Stores a case line's number in a 32-bit argument. */
ops_status narrow_argument(const char *name, int64_t value, int32_t *argument);

/* Whether a tensor is dense with its channels last, and that differs from row-major order. */
bool needs_nhwc(const ops_tensor *tensor);

#endif
