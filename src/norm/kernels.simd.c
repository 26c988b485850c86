/* The norms' arithmetic, group by group and channel by channel.
 *
 * Neither lets the variance cancel. A group is summed about a pivot near its mean, and summed again
 * if the pivot proves too far off. Channels are merged from blocks of a few pixels, each of which
 * gets two passes in registers. */
#include "act/activate.h"
#include "norm/cpu.h"
#include "simd/simd.h"

enum {
    CHAINS = 4,
    STEP = CHAINS * LANES,
    CHUNK = 4096,      /* elements of one f32 sum, and of a y that is activated while in L1 */
    BATCH = 8,         /* small groups are measured together, so that their latencies overlap */
    MOST_PASSES = 3,   /* a constant group needs them all to find its exact mean */
    BLOCK_PIXELS = 8,  /* half of the fewest registers */
    AHEAD_BYTES = 2048 /* covers the latency of memory, and the page ends that stop prefetchers */
};

/* Some members of one group. */
typedef struct walk {
    const nest *members;
    cursor at;
    int64_t left;
} walk;

SIMD_INLINE walk walk_of(const norm_run *r, const cursor *group, range members) {
    walk w = {&r->problem->members, cursor_at(&r->problem->members, members.first), members.count};
    for (int t = 0; t < NEST_TENSORS; t++)
        w.at.offset[t] += group->offset[t];
    return w;
}

/* The members at the cursor that are evenly spaced, up to a chunk. */
SIMD_INLINE int64_t next_run(const walk *w) {
    return min64(min64(w->left, run_length(&w->at, w->members)), CHUNK);
}

SIMD_INLINE void skip(walk *w, int64_t count) {
    w->left -= count;
    if (w->left > 0)
        advance(&w->at, w->members, count);
}

#define EACH_RUN(count, w) for (int64_t count; (count = next_run(w)) > 0; skip(w, count))

SIMD_INLINE float *data_at(const norm_run *r, const walk *w, int tensor) {
    return r->data[tensor] ? r->data[tensor] + w->at.offset[tensor] : NULL;
}

/* Where the values to normalize are: layernorm first writes x + residual to an output. */
SIMD_INLINE int source_of(const norm_run *r) {
    if (!r->data[NORM_RESIDUAL] || !is_row_norm(r->problem->kind))
        return NORM_X;
    return r->data[NORM_SUM] ? NORM_SUM : NORM_Y;
}

static void add_residual(const norm_run *r, walk w) {
    const int64_t *step = w.members->loops[0].stride;
    int target = source_of(r);
    int64_t x_step = step[NORM_X], residual_step = step[NORM_RESIDUAL], sum_step = step[target];
    EACH_RUN (count, &w) {
        const float *x = data_at(r, &w, NORM_X), *residual = data_at(r, &w, NORM_RESIDUAL);
        float *sum = data_at(r, &w, target);
        int64_t i = 0;
        for (; x_step == 1 && residual_step == 1 && sum_step == 1 && i <= count - LANES; i += LANES)
            vf_store(sum + i, vf_add(vf_load(x + i), vf_load(residual + i)));
        for (; i < count; i++)
            sum[i * sum_step] = x[i * x_step] + residual[i * residual_step];
    }
}

/* Of the values less a pivot. */
typedef struct sums {
    double plain, squares;
} sums;

SIMD_INLINE void add_run(const float *x, int64_t step, int64_t count, vf pivot, sums *to) {
    vf plain[CHAINS], squares[CHAINS];
    UNROLLED_FOR (c, CHAINS)
        plain[c] = squares[c] = vf_zero();
    int64_t i = 0;
    for (; step == 1 && i <= count - STEP; i += STEP)
        UNROLLED_FOR (c, CHAINS) {
            vf value = vf_sub(vf_load(x + i + c * LANES), pivot);
            plain[c] = vf_add(plain[c], value);
            squares[c] = vf_fma(value, value, squares[c]);
        }
    for (; i < count; i += LANES) {
        vf value = vf_first_upto(vf_sub(vf_gather_upto(x + i * step, step, count - i), pivot),
                                 count - i, vf_zero());
        plain[0] = vf_add(plain[0], value);
        squares[0] = vf_fma(value, value, squares[0]);
    }
    to->plain += vf_sum(vf_add(vf_add(plain[0], plain[1]), vf_add(plain[2], plain[3])));
    to->squares += vf_sum(vf_add(vf_add(squares[0], squares[1]), vf_add(squares[2], squares[3])));
}

SIMD_INLINE moments measure(const norm_run *r, const cursor *group, range members) {
    int source = source_of(r);
    int64_t step = r->problem->members.loops[0].stride[source];
    if (members.count == 0)
        return (moments){0};
    walk w = walk_of(r, group, members);
    if (source != NORM_X)
        add_residual(r, w);
    bool centred = r->problem->kind != OPS_KIND_RMSNORM;
    const float *first = data_at(r, &w, source);
    float pivot = !centred ? 0
                  : next_run(&w) < LANES
                      ? *first
                      : vf_sum(vf_mul(vf_gather_upto(first, step, LANES), vf_set(1.0F / LANES)));
    double total = (double)members.count, share = 1 / total;
    for (int pass = 1;; pass++) {
        sums s = {0, 0};
        EACH_RUN (count, &w)
            add_run(data_at(r, &w, source), step, count, vf_set(pivot), &s);
        double gap = centred ? s.plain * share : 0, excess = centred ? gap * s.plain : 0;
        /* Subtracting at most half loses at most one bit. */
        bool sound = excess <= s.squares / 2 && s.squares < INFINITY;
        if (sound || !centred || pass == MOST_PASSES)
            return (moments){total, pivot + gap, excess > s.squares ? 0 : s.squares - excess};
        pivot = (float)(pivot + gap);
        w = walk_of(r, group, members);
    }
}

/* What follows the scale and shift. */
typedef struct finish {
    const float *residual; /* or null */
    vf low, high;
    bool clamps, stream;
} finish;

SIMD_INLINE finish finish_of(const norm_run *r, const float *residual, const float *y) {
    const activation *act = &r->problem->act;
    return (finish){residual, vf_set(act->low), vf_set(act->high),
                    act->kind != OPS_ACT_NONE && is_clamp(act), r->stream && can_stream(y)};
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

/* A scale or shift along a run: element i is at[i * step]. */
typedef struct affine {
    const float *at;
    int64_t step;
} affine;

SIMD_INLINE affine affine_of(const norm_run *r, const walk *w, int tensor) {
    static const float absent[] = {[NORM_SCALE] = 1, [NORM_SHIFT] = 0};
    return (affine){r->data[tensor] ? data_at(r, w, tensor) : &absent[tensor],
                    w->members->loops[0].stride[tensor]};
}

/* The whole vectors of a contiguous run; the steps of `scale` and `shift` are constants. */
SIMD_INLINE int64_t normalize_dense(const float *x, float *y, int64_t count, vf mean, vf inv_std,
                                    affine scale, affine shift, finish f, int64_t ahead) {
    vf one_scale = vf_set(*scale.at), one_shift = vf_set(*shift.at);
    int64_t i = 0;
    for (; i <= count - 2 * LANES; i += 2 * LANES) {
        prefetch_floats(x + i, ahead, 2 * LANES);
        UNROLLED_FOR (half, 2) {
            int64_t at = i + half * LANES;
            vf value = vf_fma(vf_mul(vf_sub(vf_load(x + at), mean), inv_std),
                              scale.step ? vf_load(scale.at + at) : one_scale,
                              shift.step ? vf_load(shift.at + at) : one_shift);
            vf_store_or_stream(y + at, apply_finish(&f, value, at, 1, LANES), f.stream);
        }
    }
    return i;
}

/* Meanwhile it fetches what lies `ahead` bytes past x. */
SIMD_INLINE void normalize_run(const norm_run *r, const walk *w, int64_t count, vf mean, vf inv_std,
                               int64_t ahead) {
    const int64_t *step = w->members->loops[0].stride;
    int source = source_of(r);
    const float *x = data_at(r, w, source);
    float *y = data_at(r, w, NORM_Y);
    affine scale = affine_of(r, w, NORM_SCALE), shift = affine_of(r, w, NORM_SHIFT);
    finish f = finish_of(r, source == NORM_X ? data_at(r, w, NORM_RESIDUAL) : NULL, y);
    f.stream &= source != NORM_Y;
    int64_t done = 0;
    if (step[source] == 1 && step[NORM_Y] == 1 && (!f.residual || step[NORM_RESIDUAL] == 1)) {
        finish plain = {.stream = f.stream};
        bool is_plain = !f.residual && !f.clamps;
        if (scale.step == 0 && shift.step == 0)
            done = normalize_dense(x, y, count, mean, inv_std, (affine){scale.at, 0},
                                   (affine){shift.at, 0}, f, ahead);
        else if (is_plain && scale.step == 1 && shift.step == 1)
            done = normalize_dense(x, y, count, mean, inv_std, (affine){scale.at, 1},
                                   (affine){shift.at, 1}, plain, ahead);
        else if (is_plain && scale.step == 1 && shift.step == 0)
            done = normalize_dense(x, y, count, mean, inv_std, (affine){scale.at, 1},
                                   (affine){shift.at, 0}, plain, ahead);
    }
    for (int64_t i = done; i < count; i += LANES) {
        vf value = vf_mul(
            vf_sub(vf_gather_upto(x + i * step[source], step[source], count - i), mean), inv_std);
        value = vf_fma(value, vf_gather_upto(scale.at + i * scale.step, scale.step, count - i),
                       vf_gather_upto(shift.at + i * shift.step, shift.step, count - i));
        value = apply_finish(&f, value, i * step[NORM_RESIDUAL], step[NORM_RESIDUAL], count - i);
        if (step[NORM_Y] != 1)
            activate(r, (float *)&value, LANES);
        vf_scatter_upto(y + i * step[NORM_Y], step[NORM_Y], value, count - i);
    }
    if (step[NORM_Y] == 1)
        activate(r, y, count);
}

/* Meanwhile it fetches the group that is `lead` further on. */
static void normalize(const norm_run *r, const cursor *group, range members, moments m,
                      int64_t lead) {
    const norm_problem *p = r->problem;
    float mean = (float)m.mean, variance = variance_of(m);
    int64_t ahead = lead * p->groups.loops[0].stride[NORM_X] * (int64_t)sizeof(float);
    if (p->given_statistics) {
        mean = r->data[NORM_RUNNING_MEAN][group->index[0] * p->vector_stride[NORM_RUNNING_MEAN]];
        variance = r->data[NORM_RUNNING_VAR][group->index[0] * p->vector_stride[NORM_RUNNING_VAR]];
        ahead = AHEAD_BYTES;
    }
    vf inv_std = vf_div(vf_set(1), vf_sqrt(vf_set(variance + p->epsilon)));
    walk w = walk_of(r, group, members);
    EACH_RUN (count, &w)
        normalize_run(r, &w, count, vf_set(mean), inv_std, ahead);
}

static void whole_groups(const norm_run *r, range groups) {
    const norm_problem *p = r->problem;
    range members = {0, nest_size(&p->members, 0)};
    int64_t batch = clamp64(CHUNK / max64(members.count, 1), 1, BATCH);
    bool saves = r->data[NORM_MEAN] || r->data[NORM_INV_STD] || r->data[NORM_NEXT_MEAN];
    cursor measured = cursor_at(&p->groups, groups.first), normalized = measured;
    for (int64_t left = groups.count; left > 0; left -= batch) {
        moments m[BATCH];
        for (int64_t i = 0; i < min64(left, batch); i++, advance(&measured, &p->groups, 1))
            m[i] = p->given_statistics ? (moments){0} : measure(r, &measured, members);
        for (int64_t i = 0; i < min64(left, batch); i++, advance(&normalized, &p->groups, 1)) {
            if (saves)
                save_statistics(r, &normalized, m[i]);
            normalize(r, &normalized, members, m[i], batch);
        }
    }
    if (r->stream)
        stream_fence();
}

static moments measure_part(const norm_run *r, const cursor *group, range members) {
    return measure(r, group, members);
}

static void normalize_part(const norm_run *r, const cursor *group, range members, moments m) {
    normalize(r, group, members, m, 0);
    stream_fence();
}

/* Merges a block of `pixels` into the moments of the `before` pixels that precede it. */
SIMD_INLINE void measure_block(const float *x, int64_t stride, int pixels, int64_t before,
                               int64_t channels, channel_moments to) {
    float share = (float)pixels / (float)(before + pixels);
    for (int64_t c = 0; c < channels; c += LANES) {
        vf pivot = vf_load(to.pivot + c), value[BLOCK_PIXELS], sum[2] = {vf_zero(), vf_zero()};
        UNROLLED_FOR (i, BLOCK_PIXELS)
            if (i < pixels) {
                value[i] = vf_sub(vf_load_upto(x + i * stride + c, channels - c), pivot);
                sum[i % 2] = i < 2 ? value[i] : vf_add(sum[i % 2], value[i]);
            }
        vf mean = vf_mul(vf_add(sum[0], sum[1]), vf_set(1.0F / (float)pixels));
        vf old = vf_load(to.mean + c), gap = vf_sub(mean, old);
        vf squares[2] = {vf_zero(), vf_mul(vf_mul(gap, vf_set(share * (float)before)), gap)};
        UNROLLED_FOR (i, BLOCK_PIXELS)
            if (i < pixels)
                squares[i % 2] =
                    vf_fma(vf_sub(value[i], mean), vf_sub(value[i], mean), squares[i % 2]);
        /* The pivot follows the mean, which keeps only what the pivot's rounding loses. */
        vf shift = vf_fma(gap, vf_set(share), old), moved = vf_add(pivot, shift);
        vf_store(to.pivot + c, moved);
        vf_store(to.mean + c, vf_sub(shift, vf_sub(moved, pivot)));
        vf_store(to.squares + c, vf_add(vf_load(to.squares + c), vf_add(squares[0], squares[1])));
        prefetch_floats(x + c * BLOCK_PIXELS,
                        max64(AHEAD_BYTES, stride * BLOCK_PIXELS * (int64_t)sizeof(float)),
                        BLOCK_PIXELS * LANES);
    }
}

static void measure_channels(const norm_run *r, const pixel_rows *pixels, channel_moments to) {
    const float *x = r->data[NORM_X] + pixels->offset[NORM_X];
    int64_t stride = pixels->stride[NORM_X], channels = pixels->length, done = 0;
    for (int64_t c = 0; c < channels; c += LANES) {
        vf_store(to.pivot + c, vf_load_upto(x + c, channels - c));
        vf_store(to.mean + c, vf_zero());
        vf_store(to.squares + c, vf_zero());
    }
    for (; done <= pixels->rows - BLOCK_PIXELS; done += BLOCK_PIXELS)
        measure_block(x + done * stride, stride, BLOCK_PIXELS, done, channels, to);
    for (; done < pixels->rows; done++)
        measure_block(x + done * stride, stride, 1, done, channels, to);
}

static void fill_table(const norm_run *r, const float *const statistics[2], const int64_t step[2],
                       channel_table to) {
    const norm_problem *p = r->problem;
    const float *scale = r->data[NORM_SCALE], *shift = r->data[NORM_SHIFT];
    int64_t scale_step = p->vector_stride[NORM_SCALE], shift_step = p->vector_stride[NORM_SHIFT];
    for (int64_t c = 0, left = p->view.channels; left > 0; c += LANES, left -= LANES) {
        vf variance = vf_gather_upto(statistics[1] + c * step[1], step[1], left);
        vf gain = scale ? vf_gather_upto(scale + c * scale_step, scale_step, left) : vf_set(1);
        vf_store(to.mean + c, vf_gather_upto(statistics[0] + c * step[0], step[0], left));
        vf_store(to.gain + c, vf_div(gain, vf_sqrt(vf_add(variance, vf_set(p->epsilon)))));
        vf_store(to.shift + c,
                 shift ? vf_gather_upto(shift + c * shift_step, shift_step, left) : vf_zero());
    }
}

SIMD_INLINE vf look_up(const channel_table *table, const finish *f, const float *x, int64_t i,
                       int64_t count) {
    vf centred = vf_sub(vf_load_upto(x + i, count), vf_load(table->mean + i));
    return apply_finish(f, vf_fma(centred, vf_load(table->gain + i), vf_load(table->shift + i)), i,
                        1, count);
}

static void normalize_channels(const norm_run *r, const pixel_rows *pixels, channel_table table) {
    const int64_t *offset = pixels->offset, *stride = pixels->stride, length = pixels->length;
    for (int64_t row = 0; row < pixels->rows; row++) {
        const float *x = r->data[NORM_X] + offset[NORM_X] + row * stride[NORM_X],
                    *residual = r->data[NORM_RESIDUAL];
        float *y = r->data[NORM_Y] + offset[NORM_Y] + row * stride[NORM_Y];
        finish f = finish_of(
            r, residual ? residual + offset[NORM_RESIDUAL] + row * stride[NORM_RESIDUAL] : NULL, y);
        f.stream &= length % STEP == 0; /* a line that is streamed only in part is slow */
        int64_t i = 0;
        for (; i <= length - STEP; i += STEP) {
            vf value[CHAINS];
            UNROLLED_FOR (c, CHAINS)
                value[c] = look_up(&table, &f, x, i + c * LANES, LANES);
            UNROLLED_FOR (c, CHAINS)
                vf_store_or_stream(y + i + c * LANES, value[c], f.stream);
        }
        for (; i < length; i += LANES)
            vf_store_upto(y + i, look_up(&table, &f, x, i, length - i), length - i);
        activate(r, y, length);
    }
    if (r->stream)
        stream_fence();
}

const norm_kernels SIMD_NAME(norm_kernels) = {whole_groups,     measure_part, normalize_part,
                                              measure_channels, fill_table,   normalize_channels};
