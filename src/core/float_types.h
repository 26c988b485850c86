/* The type rules of operators that read and write one float type and compute in f32. */
#ifndef OPS_CORE_FLOAT_TYPES_H
#define OPS_CORE_FLOAT_TYPES_H

#include "core/operator.h"

/* Refuses a first operand that is not f32, f16 or bf16, and any other float operand of another
 * type. Those that `or_f32` names, before its null, may also be f32. */
ops_status check_float_types(const void *args, const char *const *or_f32);

/* The same without exceptions, as a solver list's check_types(). */
ops_status check_one_float_type(const void *args);

#endif
