#include "pool/global.h"

#include "core/streaming.h"

enum {
    LARGEST_AREA = 512, /* larger planes are better stored past the caches */
    VECTOR_CYCLES = 2,
    PLANE_CYCLES = 5
};

static void run_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const pool_backward_problem *b = l->problem;
    const pool_problem *p = &b->pool;
    const float share = 1 / global_divisor(p);
    const view dx = {l->data[DPOOL_DX], p->dtype, b->dx.channel, b->dx.image},
               dy = {l->data[DPOOL_DY], p->dtype, p->y.channel, p->y.image};
    const range planes = items_of_task(l, p->batch * p->channels, task);
    for (int64_t i = planes.first, end = i + planes.count, count; i < end; i += count) {
        const int64_t channel = i % p->channels, image = i / p->channels;
        count = min64(p->channels - channel, end - i);
        SIMD_PICK(global_kernels, l->machine)
            ->fill(view_at(dx, channel, image), view_at(dy, channel, image), count, input_pixels(p),
                   share, b->accumulate);
    }
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const pool_backward_problem *b = r->problem;
    if (b->pool.mode != OPS_POOL_AVERAGE || !pools_whole_planes(&b->pool, &b->dx))
        return "it is for an average over whole contiguous planes";
    return input_pixels(&b->pool) > LARGEST_AREA ? "a plane must have at most 512 elements" : NULL;
}

static void propose(const request *r, offers *to) {
    const pool_problem *p = r->problem;
    config c = {0};
    spread(&c, r->machine, p->batch * p->channels,
           (double)(ceil_div(input_pixels(p), r->machine->lanes) * VECTOR_CYCLES + PLANE_CYCLES));
    offer(to, &c);
}

const solver dpool_global = {"pool_backward.global", refuse, propose, run};
