#include "pool/halving.h"

#include "core/streaming.h"
#include "core/view.h"
#include "pool/gather.h"

enum { KNOB_STREAM };

enum {
    WIDEST = 4096, /* keeps the scratch in L1 */
    STEP_CYCLES = 40,
    ROW_CYCLES = 20
};

static void *plane_of(const launch *l, int operand, const image_strides *strides, int64_t plane) {
    const pool_problem *p = l->problem;
    view all = {l->data[operand], p->dtype, strides->image, strides->channel};
    return view_at(all, plane / p->channels, plane % p->channels).data;
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const pool_backward_problem *b = l->problem;
    const bool stream = l->config->knob[KNOB_STREAM] && !b->accumulate;
    const range planes = items_of_task(l, b->pool.batch * b->pool.channels, task);
    for (int64_t i = planes.first; i < planes.first + planes.count; i++) {
        const halved_plane p = {b,
                                plane_of(l, DPOOL_X, &b->pool.x, i),
                                plane_of(l, DPOOL_DY, &b->pool.y, i),
                                plane_of(l, DPOOL_DX, &b->dx, i),
                                slot,
                                stream};
        SIMD_PICK(halving_kernels, l->machine)->plane(&p);
    }
    if (stream)
        SIMD_PICK(plane_kernels, l->machine)->fence();
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static bool halves(const pool_axis *a) {
    return a->taps == 3 && a->stride == 2 && a->dilation == 1 && a->pad_before <= 1 && !a->adaptive;
}

static const char *refuse(const request *r) {
    const pool_backward_problem *b = r->problem;
    const pool_problem *p = &b->pool;
    if (p->mode != OPS_POOL_MAX || p->index_dtype || p->axis[DEPTH].in > 1 ||
        p->axis[DEPTH].out > 1 || !halves(&p->axis[HEIGHT]) || !halves(&p->axis[WIDTH]))
        return "it is for a 3x3 maximum at a stride of 2, padded by at most 1, without indices";
    if (p->x.axis[WIDTH] != 1 || p->y.axis[WIDTH] != 1 || b->dx.axis[WIDTH] != 1)
        return "the rows must be contiguous";
    return p->axis[WIDTH].in > WIDEST ? "a row must fit the first-level cache" : NULL;
}

static void propose(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    const int64_t planes = p->batch * p->channels, rows = p->axis[HEIGHT].in,
                  width = p->axis[WIDTH].in;
    config c = {.slot_bytes = halving_scratch_floats(p) * (int64_t)sizeof(float)};
    spread(&c, r->machine, planes,
           (double)((rows / 2 + 1) *
                    (ceil_div(width, 2 * r->machine->lanes) * STEP_CYCLES + ROW_CYCLES)));
    offer_both_stores(to, c, KNOB_STREAM, planes * rows * width * dtypes[p->dtype].bytes / 2);
}

const solver dpool_halving = {"pool_backward.halving", refuse, propose, run};
