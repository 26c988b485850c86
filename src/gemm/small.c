/* GEMM without packing, for a B so small or so narrow that its panels stay in cache as they lie. */
#include "gemm/cpu.h"

static bool fits(const request *r, const product_shape *s) {
    return s->b_col == 1 && s->n * min64(s->k, MAX_STRETCH) * 4 <= r->machine->l2_bytes;
}

static const char *refuse(const request *r) {
    product_shape plain = shape_of(r->problem, false), swapped = shape_of(r->problem, true);
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (r->constant_weights)
        return "packed weights are faster";
    if (!fits(r, &plain) && !(may_swap(r) && fits(r, &swapped)))
        return "b must have contiguous rows and fit the cache";
    return NULL;
}

static void propose(const request *r, offers *to) {
    for (int swap = 0; swap <= may_swap(r); swap++) {
        product_shape shape = shape_of(r->problem, swap);
        if (fits(r, &shape))
            product_propose(r, to, &shape,
                            &(config){.knob = {[KNOB_B_SOURCE] = B_IN_PLACE, [KNOB_SWAP] = swap}});
    }
}

const solver gemm_small = {"gemm.small", refuse, propose, run_blocks};
