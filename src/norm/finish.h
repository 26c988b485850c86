/* What the norms' kernels do after the scale and the shift: residual, activation and store. */
#ifndef OPS_NORM_FINISH_H
#define OPS_NORM_FINISH_H

#include "act/activate.h"
#include "norm/cpu.h"
#include "simd/runs.h"

enum { CHUNK = 4096 }; /* elements of one f32 sum, and of results that are activated in L1 */

/* Up to CHUNK contiguous elements of y. An activation that is no clamp is a kernel of its own, so
 * results first go to a buffer for it. */
typedef struct finish {
    const void *residual; /* or null */
    void *y, *to;
    ops_dtype dtype, to_type;
    vf low, high;
    bool clamps, stream;
} finish;

/* A row with a tail is not streamed: a line that is streamed in part is slow. */
SIMD_INLINE finish finish_of(const norm_run *r, const void *residual, void *y, int64_t length,
                             float *buffer) {
    const activation *act = &r->problem->act;
    bool direct = is_clamp(act);
    return (finish){residual,
                    y,
                    direct ? y : buffer,
                    r->dtype,
                    direct ? r->dtype : OPS_F32,
                    vf_set(act->low),
                    vf_set(act->high),
                    act->kind != OPS_ACT_NONE && direct,
                    direct && r->stream && can_stream(y) && length % STEP == 0};
}

/* Results that go to the buffer must be IN_ORDER. */
SIMD_INLINE void finish_step(const finish *f, pair_form form, int64_t i, vf y[CHAINS]) {
    if (f->residual)
        add_step(f->dtype, form, f->residual, i, y);
    if (f->clamps) {
        UNROLLED_FOR (c, CHAINS)
            y[c] = vf_clamp(y[c], f->low, f->high);
    }
    store_step(f->to_type, form, f->to, i, y, f->stream);
}

SIMD_INLINE void finish_vector(const finish *f, int64_t i, int64_t count, vf y) {
    if (f->residual)
        y = vf_add(y, load_run(f->dtype, f->residual, 1, i, count));
    store_run(f->to_type, f->to, 1, i, count, f->clamps ? vf_clamp(y, f->low, f->high) : y);
}

/* After the last vector. */
SIMD_INLINE void finish_row(const norm_run *r, const finish *f, int64_t length) {
    if (f->to != f->y)
        SIMD_NAME(activate_kernels)
            .convert(&r->problem->act, (act_span){f->to, f->y, OPS_F32, f->dtype, length});
}

#endif
