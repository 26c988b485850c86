/* Holding the result of a call against the double-precision reference. */
#ifndef OPS_JUDGE_H
#define OPS_JUDGE_H

#include <ops/call.h>

typedef struct ops_judge_options {
    uint32_t size;
    int32_t exact;         /* 1: demand the reference's value, rounded to the output's type */
    ops_numerics numerics; /* of the implementation that is judged */
    /* If the call has more independent pieces than this (elements of a GEMM, rows of a softmax),
     * only so many are judged, the first and the last among them. 0: all. */
    int64_t samples;
    /* 1: the inputs are independent random numbers, so the errors' RMS and bias are held to limits
     * as well. That catches lower precision in sums too long for the bounds to show it. */
    int32_t random_data;
    int32_t reserved; /* 0 */
    /* A CPU context whose threads share the work. Null: this thread does it all. */
    ops_context *context;
} ops_judge_options;

static inline ops_judge_options ops_judge_defaults(void) {
    static ops_judge_options zeros;
    ops_judge_options options = zeros;
    options.size = sizeof options;
    return options;
}

typedef struct ops_verdict {
    uint32_t size;
    int32_t passed;
    int64_t checked, failed; /* elements */
    double relative_error;   /* the largest error over the largest expected magnitude */

    /* The element whose error is the largest share of its bound. */
    double worst_share;
    const char *worst_operand;
    int32_t worst_rank;
    int32_t reserved;
    int64_t worst_index[OPS_MAX_RANK];
    double worst_expected, worst_actual, worst_bound;

    /* The errors in units of the most that is usual for the numeric class, signed so that a
     * negative one lies toward zero; docs/numerics.md has the limits. */
    double rms, rms_limit, bias, bias_limit;

    /* Other checkers' measures, over the elements where both values are finite. They decide
     * nothing. With a for the actual value and e for the expected one: */
    double ulps;  /* the largest |a - e|, in units of e's last place in the output's type */
    double nmse;  /* sum (a - e)^2 / sum e^2 */
    double diff1; /* sum |a - e| / sum |e| */
    double diff2; /* the square root of nmse */
    double diff3; /* the largest |a - e| / |e|, or |a - e| where e is tiny */

    /* Where the wrong elements of one output lie. On each axis, their indices are all among first,
     * first + step, ... last; the step is 0 if there is only one. */
    const char *failed_operand; /* null if no element is wrong */
    int64_t failed_first[OPS_MAX_RANK], failed_last[OPS_MAX_RANK], failed_step[OPS_MAX_RANK];
} ops_verdict;

static inline ops_verdict ops_verdict_defaults(void) {
    static ops_verdict zeros;
    ops_verdict verdict = zeros;
    verdict.size = sizeof verdict;
    return verdict;
}

/* `before` and `after` are the same call on two sets of host memory: as it was before it ran, with
 * plain weights, and afterwards. Only the outputs of `after` are read. Each element is held to its
 * own bound. The status tells whether judging worked, with the message in ops_last_error(NULL). */
OPS_API ops_status ops_judge(const void *before, const void *after,
                             const ops_judge_options *options, ops_verdict *verdict);

#endif
