/* What is known about each element type. */
#ifndef OPS_CORE_DTYPE_H
#define OPS_CORE_DTYPE_H

#include "core/base.h"

enum { DTYPE_END = OPS_F8_E4M3 + 1 };

/* Indexed by ops_dtype, with "" for 0 and a null at the end. */
extern const char *const dtype_names[];

typedef struct dtype_facts {
    int bytes;              /* rounded up */
    int significant_bits;   /* 0 for integers */
    int min_exponent;       /* the smallest normal number is 2^min_exponent */
    double lowest, highest; /* finite values */
} dtype_facts;

/* Indexed by ops_dtype. */
extern const dtype_facts dtypes[DTYPE_END];

static inline bool is_float(ops_dtype dtype) {
    return dtypes[dtype].significant_bits > 0;
}

static inline bool is_4_bits(ops_dtype dtype) {
    return dtype == OPS_S4 || dtype == OPS_U4;
}

static inline bool is_int8(ops_dtype dtype) {
    return dtype == OPS_S8 || dtype == OPS_U8;
}

/* The types that only operators with `takes_tiny_types` accept. */
static inline bool is_tiny(ops_dtype dtype) {
    return is_4_bits(dtype) || dtype == OPS_F8_E4M3;
}

/* The bytes that so many adjacent elements take. */
static inline int64_t bytes_of(ops_dtype dtype, int64_t elements) {
    return is_4_bits(dtype) ? (elements + 1) / 2 : elements * dtypes[dtype].bytes;
}

/* The value that storing `value` as `dtype` leaves. */
double round_to_dtype(ops_dtype dtype, double value);

#endif
