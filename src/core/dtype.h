/* What is known about each element type. */
#ifndef OPS_CORE_DTYPE_H
#define OPS_CORE_DTYPE_H

#include "core/base.h"

enum { DTYPE_END = OPS_BOOL + 1 };

/* Indexed by ops_dtype, with "" for 0 and a null at the end. */
extern const char *const dtype_names[];

typedef struct dtype_facts {
    int bytes;
    int significant_bits;   /* 0 for integers */
    int min_exponent;       /* the smallest normal number is 2^min_exponent */
    double lowest, highest; /* finite values */
} dtype_facts;

/* Indexed by ops_dtype. */
extern const dtype_facts dtypes[DTYPE_END];

static inline bool is_float(ops_dtype dtype) {
    return dtypes[dtype].significant_bits > 0;
}

/* The value that storing `value` as `dtype` leaves. */
double round_to_dtype(ops_dtype dtype, double value);

#endif
