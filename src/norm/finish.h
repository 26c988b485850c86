/* What the norms' kernels do after the scale and the shift: residual, activation and store. */
#ifndef OPS_NORM_FINISH_H
#define OPS_NORM_FINISH_H

#include "act/activate.h"
#include "norm/cpu.h"
#include "simd/simd.h"

enum {
    CHAINS = 4,
    STEP = CHAINS * LANES,
    AHEAD_BYTES = 2048 /* covers the latency of memory, and the page ends that stop prefetchers */
};

typedef struct finish {
    const float *residual; /* or null */
    vf low, high;
    bool clamps, stream;
} finish;

/* For a row of y. One with a tail is not streamed: a line that is streamed in part is slow. */
SIMD_INLINE finish finish_of(const norm_run *r, const float *residual, const float *y,
                             int64_t length) {
    const activation *act = &r->problem->act;
    return (finish){residual, vf_set(act->low), vf_set(act->high),
                    act->kind != OPS_ACT_NONE && is_clamp(act),
                    r->stream && can_stream(y) && length % STEP == 0};
}

SIMD_INLINE vf apply_finish(const finish *f, vf y, int64_t offset, int64_t step, int64_t count) {
    if (f->residual)
        y = vf_add(y, vf_gather_upto(f->residual + offset, step, count));
    return f->clamps ? vf_clamp(y, f->low, f->high) : y;
}

SIMD_INLINE void activate(const norm_run *r, float *y, int64_t count) {
    if (!is_clamp(&r->problem->act))
        SIMD_NAME(activate_kernels).activate(&r->problem->act, y, y, count);
}

#endif
