/* The general GEMM: blocks of y, each from B in panels, packed beforehand or by the task itself. */
#include "gemm/cpu.h"

static void propose(const request *r, offers *to) {
    product_shape shape = shape_of(r->problem, false);
    if (r->constant_weights) {
        product_propose(r, to, &shape, &(config){.format.layout = &gemm_panels});
        return;
    }
    config base = {.knob[KNOB_B_SOURCE] = B_PACK_NOW};
    product_propose(r, to, &shape, &base);
    if (may_swap(r)) {
        shape = shape_of(r->problem, true);
        base.knob[KNOB_SWAP] = 1;
        product_propose(r, to, &shape, &base);
    }
}

const solver gemm_blocked = {"gemm.blocked", NULL, propose, run_blocks};
