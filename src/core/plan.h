/* A plan: all that is decided about a call before its data pointers are known. */
#ifndef OPS_CORE_PLAN_H
#define OPS_CORE_PLAN_H

#include "core/context.h"

typedef struct plan {
    const solver *solver;
    config config;
    bool nothing_to_do; /* the outputs are empty */
    bool awaits_tuning; /* it was made during graph capture, when nothing can be timed */
    const char *label;  /* for profilers; only in the plan cache, and on a device that has them */
    size_t repacked_bytes;  /* workspace for weights that are packed on every call */
    size_t workspace_bytes; /* in all, with room to align it */
    /* A bit for each operand that is given; that also has an extent; that is also an output. */
    unsigned present, occupied, written;
    struct {
        size_t before, bytes; /* as ops_tensor_bytes() gives them */
    } extent[OPS_MAX_OPERANDS];
    any_problem problem; /* last, since the cache keeps only the part in use */
} plan;

/* Visits the number of each operand in a mask. Most operands of a call are absent, and a cached
 * call has no time to look at those. */
#define EACH_IN_MASK(operand, mask)                                                                \
    for (int operand, operand##s = (int)(mask);                                                    \
         operand##s && (operand = __builtin_ctz(operand##s), 1); operand##s &= operand##s - 1)

/* A launch of a plan, still without operands and workspace. */
launch launch_of(ops_context *context, const plan *p);

ops_status check_data_pointer(const call *c, int operand);

/* Checks the call's data pointers, and gives them to a launch. */
ops_status bind_operands(const call *c, const plan *p, launch *l);

/* The caller's workspace if there is one, or else the context's own, aligned. */
ops_status find_workspace(ops_context *context, size_t bytes, char **workspace);

/* Checks the call's data pointers, finds it a workspace, and runs it. */
ops_status execute(ops_context *context, const call *c, const plan *p);

#endif
