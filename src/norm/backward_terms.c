#include "norm/backward_terms.h"

_Static_assert(AT_TARGET < (int)NEST_TENSORS, "a nest has strides for all of a term's tensors");

static const int tensor_of[TERMS] = {
    [TERM_MEAN] = DNORM_MEAN,     [TERM_INV_STD] = DNORM_INV_STD,
    [TERM_DX] = DNORM_DX,         [TERM_DRESIDUAL] = DNORM_DRESIDUAL,
    [TERM_DSCALE] = DNORM_DSCALE, [TERM_DSHIFT] = DNORM_DSHIFT};

bool has_term(const dnorm_problem *p, dnorm_term term) {
    if (term < TABLE_TERMS && !p->dtype[DNORM_X])
        return false;
    if (term == TERM_PLAIN || term == TERM_WEIGHTED)
        return needs_averages(p) && (term == TERM_WEIGHTED || p->kind != OPS_KIND_RMSNORM);
    return p->dtype[tensor_of[term]];
}

broadcast_sum sum_of_term(const dnorm_problem *p, dnorm_term term) {
    loop loops[OPS_MAX_RANK];
    int count = 0;
    int64_t groups = 1;
    for (int i = p->rank - 1; i >= 0; i--) {
        const int64_t *stride = p->axes[i].stride;
        bool of_members = p->member_axes >> i & 1, copies = term <= TERM_INV_STD;
        if (of_members && copies)
            continue;
        int64_t group_stride = of_members ? 0 : groups;
        loops[count++] =
            (loop){p->axes[i].size,
                   {stride[copies ? tensor_of[term] : DNORM_X], stride[DNORM_RESIDUAL],
                    stride[DNORM_DY], stride[DNORM_DSUM], stride[DNORM_SCALE], stride[DNORM_SHIFT],
                    group_stride, term < TABLE_TERMS ? group_stride : stride[tensor_of[term]]}};
        groups *= of_members ? 1 : p->axes[i].size;
    }
    return split_loops(count, loops, DNORM_X, AT_TARGET, !p->reproducible);
}

sum_target target_of_term(const launch *l, dnorm_term term) {
    const dnorm_problem *p = l->problem;
    if (term < TABLE_TERMS)
        return (sum_target){(float *)l->shared + term * p->groups, OPS_F32, false};
    return dnorm_target(l, tensor_of[term]);
}
