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
