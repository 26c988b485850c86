/* Backward attention as solvers on every device see it: an attention_problem with more operands.
 *
 * A query's "delta" is sum(dy * y) - dlse. With that and its lse, any tile of the weights p and of
 * the scores' gradient ds can be computed by itself. */
#ifndef OPS_ATTENTION_ATTENTION_BACKWARD_H
#define OPS_ATTENTION_ATTENTION_BACKWARD_H

#include "attention/attention.h"

#include <ops/attention_backward.h>

/* The operand that has this one as its gradient. */
ANY_DEVICE int primal_of(int gradient) {
    return gradient < ATTENTION_DQ ? gradient - ATTENTION_DY + ATTENTION_Y
                                   : gradient - ATTENTION_DQ + ATTENTION_Q;
}

ANY_DEVICE bool has_operand(const attention_problem *p, int operand) {
    return p->layout[operand].dtype != 0;
}

ANY_DEVICE bool wants_key_gradients(const attention_problem *p) {
    return has_operand(p, ATTENTION_DK) || has_operand(p, ATTENTION_DV);
}

/* The first row of a group that the causal mask lets see a key; group_rows if none does. */
ANY_DEVICE int64_t first_row_seeing(const attention_problem *p, int64_t length, int64_t key) {
    int64_t token = key - (p->causal == OPS_CAUSAL_BOTTOM_RIGHT ? length - p->seq : 0);
    if (key >= length || (p->causal && token >= p->seq))
        return p->group_rows;
    return p->causal && token > 0 ? token * p->group_heads : 0;
}

/* Along an axis of (n, heads, seq, kv_seq), the pairs that add to `count` indices of dmask. */
ANY_DEVICE range pairs_behind(const attention_problem *p, int axis, int64_t first, int64_t count) {
    int64_t size = axis == 0 ? p->batch : axis == 1 ? p->heads : axis == 2 ? p->seq : p->kv_seq;
    range all = {0, size}, own = {first, count < size - first ? count : size - first};
    return p->dmask_shape[axis] == size ? own : all;
}

/* The call whose gradients these are. */
ops_attention_args forward_attention_of(const ops_attention_backward_args *args);

ops_status check_attention_backward_types(const void *untyped);

extern const solver_list attention_backward_cpu_solvers, attention_backward_cuda_solvers;
extern const struct case_syntax attention_backward_syntax;
extern const struct reference attention_backward_reference;

#endif
