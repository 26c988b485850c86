#include "core/cpu_sums.h"

#include "core/parallel.h"

#include <string.h>

enum {
    PART_TERMS = 16384, /* make a task, as do a run's worth of sums of... */
    PART_ROWS = 256,    /* ...so many terms */
    MOST_PARTS = 64
};

typedef struct sum_run {
    const broadcast_sum *sum;
    const sum_kernels *kernels;
    term_source of;
    sum_target to;
    float *partial; /* a row of all sums for each part */
    int64_t sums, parts, shares;
    bool merges;
} sum_run;

static int64_t count_parts(const broadcast_sum *s) {
    return clamp64(nest_size(&s->summed, 0) / (s->across ? PART_ROWS : PART_TERMS), 1, MOST_PARTS);
}

int64_t cpu_sum_workspace_bytes(const broadcast_sum *s) {
    int64_t parts = count_parts(s);
    return parts > 1 ? parts * nest_size(&s->kept, 0) * (int64_t)sizeof(float) : 0;
}

static void run_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const sum_run *r = state;
    const nest *kept = &r->sum->kept;
    int64_t part = task / r->shares;
    range own = split_evenly(r->sums, r->sum->across ? MAX_LANES : 1, r->shares, task % r->shares);
    range summed = split_evenly(nest_size(&r->sum->summed, 0), 1, r->parts, part);
    cursor at = cursor_at(kept, own.first);
    for (int64_t i = own.first, end = own.first + own.count, count; i < end; i += count) {
        count = min64(min64(end - i, run_length(&at, kept)), TERM_RUN);
        float sums[TERM_RUN];
        target_run run = {r->to, at.offset[r->sum->target], kept->loops[0].stride[r->sum->target],
                          count};
        if (!r->merges)
            r->kernels->add_terms(r->sum, r->of, &at, count, summed, sums);
        if (r->parts == 1)
            r->kernels->store_columns(run, (float_rows){sums, 1, 0});
        else if (r->merges)
            r->kernels->store_columns(run, (float_rows){r->partial + i, r->parts, r->sums});
        else
            memcpy(r->partial + part * r->sums + i, sums, (size_t)count * sizeof *sums);
        advance(&at, kept, count);
    }
}

void run_cpu_sum(const launch *l, const broadcast_sum *s, term_source of, sum_target to,
                 void *partial) {
    sum_run r = {s,
                 SIMD_PICK(sum_kernels, l->machine),
                 of,
                 to,
                 partial,
                 nest_size(&s->kept, 0),
                 count_parts(s)};
    r.shares = clamp64(ceil_div(l->config->tasks, r.parts), 1,
                       max64(r.sums / (s->across ? TERM_RUN : 1), 1));
    parallel_run(l, r.parts * r.shares, run_task, &r);
    r.merges = true;
    if (r.parts > 1)
        parallel_run(l, r.shares, run_task, &r);
}
