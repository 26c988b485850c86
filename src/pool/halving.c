#include "pool/halving.h"

#include "core/streaming.h"
#include "core/view.h"
#include "simd/fence.h"

#include <string.h>

enum { KNOB_STREAM, KNOB_CHANNELS }; /* the channels of an item */

enum {
    WIDEST = 4096,        /* bounds the scratch... */
    MOST_CHANNELS = 256,  /* ...and so does this */
    FEWEST_CHANNELS = 64, /* a run for the prefetchers */
    STEP_CYCLES = 30,
    ROW_CYCLES = 20
};

static bool has_contiguous_channels(const pool_backward_problem *b) {
    return b->pool.channels > 1 && b->pool.x.channel == 1 && b->pool.y.channel == 1 &&
           b->dx.channel == 1;
}

static void *data_at(const launch *l, int operand, const image_strides *strides, int64_t image,
                     int64_t channel) {
    const pool_problem *p = l->problem;
    return view_at((view){l->data[operand], p->dtype, strides->image, strides->channel}, image,
                   channel)
        .data;
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const pool_backward_problem *b = l->problem;
    const pool_problem *p = &b->pool;
    const halving_kernels *kernels = has_contiguous_channels(b)
                                         ? SIMD_PICK(halving_across_channels, l->machine)
                                         : SIMD_PICK(halving_along_rows, l->machine);
    const int64_t each = l->config->knob[KNOB_CHANNELS], parts = ceil_div(p->channels, each);
    const bool stream = l->config->knob[KNOB_STREAM] && !b->accumulate;
    const range items = items_of_task(l, p->batch * parts, task);
    for (int64_t i = items.first; i < items.first + items.count; i++) {
        const int64_t n = i / parts, first = i % parts * each;
        const halved_image image = {b,
                                    data_at(l, DPOOL_X, &p->x, n, first),
                                    data_at(l, DPOOL_DY, &p->y, n, first),
                                    data_at(l, DPOOL_DX, &b->dx, n, first),
                                    min64(each, p->channels - first),
                                    memset(slot, 0, (size_t)l->config->slot_bytes),
                                    stream};
        kernels->image(&image);
    }
    if (stream)
        finish_streaming(l->machine);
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
    if (r->reproducible)
        return "whether its scratch fits a workspace limit depends on the threads";
    if (p->mode != OPS_POOL_MAX || p->index_dtype || p->axis[DEPTH].in > 1 ||
        p->axis[DEPTH].out > 1 || !halves(&p->axis[HEIGHT]) || !halves(&p->axis[WIDTH]))
        return "it is for a 3x3 maximum at a stride of 2, padded by at most 1, without indices";
    if (!has_contiguous_channels(b) &&
        (p->x.axis[WIDTH] != 1 || p->y.axis[WIDTH] != 1 || b->dx.axis[WIDTH] != 1))
        return "the channels or the rows must be contiguous";
    return p->axis[WIDTH].in > WIDEST ? "rows must have at most 4096 pixels" : NULL;
}

static int64_t channels_of_item(const pool_backward_problem *b, const machine *m) {
    const int64_t channels = b->pool.channels;
    const int64_t for_threads =
        min64(channels / FEWEST_CHANNELS, ceil_div(m->threads, b->pool.batch));
    const int64_t parts = max64(ceil_div(channels, MOST_CHANNELS), for_threads);
    return has_contiguous_channels(b) ? max64(split_evenly(channels, MAX_LANES, parts, 0).count, 1)
                                      : 1;
}

static void propose(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    const int64_t rows = p->axis[HEIGHT].in, width = p->axis[WIDTH].in, lanes = r->machine->lanes;
    const int64_t channels = channels_of_item(r->problem, r->machine);
    const int64_t steps =
        channels > 1 ? (width / 2 + 1) * ceil_div(channels, lanes) : ceil_div(width, 2 * lanes);
    const int64_t cycles = (rows / 2 + 1) * (steps * STEP_CYCLES + ROW_CYCLES);
    config c = {.knob[KNOB_CHANNELS] = channels,
                .slot_bytes = halving_scratch_floats(p, channels) * (int64_t)sizeof(float)};
    spread(&c, r->machine, p->batch * ceil_div(p->channels, channels), (double)cycles);
    offer_both_stores(to, c, KNOB_STREAM,
                      p->batch * p->channels * rows * width * dtypes[p->dtype].bytes / 2);
}

const solver dpool_halving = {"pool_backward.halving", refuse, propose, run};
