/* What a race finds out about one case. */
#ifndef OPS_BENCH_RESULT_H
#define OPS_BENCH_RESULT_H

#include "bench/options.h"

/* libops, the peers, their companions, and libops untuned. */
enum { MAX_CONTENDERS = 2 + 2 * MAX_PEERS };

typedef enum outcome {
    OUTCOME_TIMED,
    OUTCOME_DECLINED, /* it does not support the case */
    OUTCOME_WRONG     /* its result was wrong, or it failed to run */
} outcome;

typedef struct contender_result {
    const char *name;
    bool is_companion; /* reported, but not among the peers that the ratio is against */
    outcome outcome;
    char note[OPS_MESSAGE_SIZE]; /* its algorithm if timed, or else the reason */
    double seconds;              /* the median */
    double ratio;                /* the median over the rounds of its time over libops' */
    double error;                /* the largest, over the largest magnitude */
} contender_result;

typedef struct case_result {
    const listed_case *listed;
    ops_choice choice;
    double flops, bytes;
    bool memory_bound;     /* moving its bytes takes longer than its arithmetic, at the limits */
    double peak_flops;     /* measured in the same rounds; 0 for an operator without flops */
    double copy_bandwidth; /* 0 if it was not needed */
    double share_of_limit;
    double ratio;                                /* to the fastest peer; 0 without one */
    contender_result contenders[MAX_CONTENDERS]; /* libops first */
    int contender_count;
} case_result;

#endif
