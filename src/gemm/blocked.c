/* The general GEMM: blocks of y, each from B in panels, packed beforehand or by the task itself. */
#include "gemm/cpu.h"

#include <math.h>

/* Packing all of a plain B first spares small tasks from each packing it again. */
static bool may_pack_first(const request *r, const product_shape *s) {
    const double bytes_per_thread = 12 << 20, most_bytes = 128 << 20;
    double bytes = (double)s->count * (double)s->k * (double)s->n * 4;
    return r->machine->threads > 1 && s->k > 0 &&
           bytes <= fmin(bytes_per_thread * r->machine->threads, most_bytes);
}

static void propose(const request *r, offers *to) {
    product_shape shape = shape_of(r->problem, false);
    if (r->constant_weights || may_pack_first(r, &shape))
        product_propose(r, to, &shape, &(config){.format.layout = &gemm_panels});
    if (r->constant_weights)
        return;
    config base = {.knob[KNOB_B_SOURCE] = B_PACK_NOW};
    product_propose(r, to, &shape, &base);
    if (may_swap(r)) {
        shape = shape_of(r->problem, true);
        base.knob[KNOB_SWAP] = 1;
        product_propose(r, to, &shape, &base);
    }
}

const solver gemm_blocked = {"gemm.blocked", NULL, propose, run_blocks};
