/* The double-precision reference: plain loops that share no arithmetic with the solvers.
 *
 * An operator's reference cuts a call into independent pieces (an element of a GEMM, a row of a
 * softmax) and computes one at a time, each output element with the error that an implementation
 * is allowed there. The reference device stores the values; the judge compares them. */
#ifndef OPS_REF_REFERENCE_H
#define OPS_REF_REFERENCE_H

#include "core/decode.h"
#include "core/operator.h"

/* An exact value, and how far from it an implementation may be before it rounds to the output's
 * type. An infinite bound marks where a NaN or an infinity nearby may spill over. */
typedef struct bounded {
    double value, bound;
} bounded;

typedef struct ref_sink ref_sink;
struct ref_sink {
    ops_numerics numerics; /* the class to give bounds for */
    /* Takes one element. A piece reads each input before it emits the output that may be it. */
    void (*emit)(ref_sink *sink, int operand, const int64_t *index, bounded result);
    /* Optional, set before emit(): the most that the RMS of that element's error may be on random
     * data. Left at 0, it is half of the bound. */
    double usual;
    /* For the reference's own use from one piece to the next; zeros at first. */
    struct {
        int64_t key;
        double value;
    } memo;
};

typedef struct reference {
    int64_t (*pieces)(const void *args);
    void (*compute)(const void *args, int64_t piece, ref_sink *sink);
} reference;

/* Half a unit in the last place of f32, relative. */
#define F32_ROUNDOFF 0x1p-24

static inline double ref_load(const ops_tensor *tensor, int64_t offset) {
    if (tensor->dtype == OPS_F32)
        return ((const float *)tensor->data)[offset];
    if (tensor->dtype == OPS_F16)
        return decode_f16(((const uint16_t *)tensor->data)[offset]);
    if (tensor->dtype == OPS_BF16)
        return decode_bf16(((const uint16_t *)tensor->data)[offset]);
    return ops_element_get(tensor->dtype, tensor->data, offset);
}

/* The offset of the element of `tensor` that broadcasts to `index` in a tensor of rank `rank`. */
int64_t ref_broadcast_offset(const ops_tensor *tensor, int rank, const int64_t *index);

/* The roundoff of the class's sums. */
double ref_roundoff(const ops_numerics *numerics);

/* The bound of a sum of `terms` products whose magnitudes add up to `magnitude`. */
double ref_sum_bound(const ops_numerics *numerics, double magnitude, int64_t terms);

#endif
