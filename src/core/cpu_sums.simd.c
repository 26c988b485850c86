#include "core/cpu_sums.h"
#include "simd/runs.h"

static cursor start_of(const broadcast_sum *s, const cursor *sum, range part) {
    cursor at = cursor_at(&s->summed, part.first);
    for (int t = 0; t < NEST_TENSORS; t++)
        at.offset[t] += sum->offset[t];
    return at;
}

static void add_across(const broadcast_sum *s, term_source of, const cursor *first, int64_t count,
                       range part, float *sums) {
    const int64_t *step = s->kept.loops[0].stride;
    cursor at = start_of(s, first, part);
    if (part.count == 1) {
        of.kernel(of.state, at.offset, step, count, sums);
        return;
    }
    float run[TERM_RUN], block[TERM_RUN];
    for (int64_t i = 0; i < count; i += LANES)
        vf_store(sums + i, vf_zero()), vf_store(block + i, vf_zero());
    for (int64_t done = 1; done <= part.count; done++, advance(&at, &s->summed, 1)) {
        of.kernel(of.state, at.offset, step, count, run);
        bool ends_block = done % TERM_RUN == 0 || done == part.count;
        for (int64_t i = 0; i < count; i += LANES) {
            vf sum = vf_add(vf_load(block + i), vf_load(run + i));
            if (ends_block)
                vf_store(sums + i, vf_add(vf_load(sums + i), sum));
            vf_store(block + i, ends_block ? vf_zero() : sum);
        }
    }
}

static float add_along(const broadcast_sum *s, term_source of, const cursor *sum, range part) {
    cursor at = start_of(s, sum, part);
    double total = 0;
    for (int64_t left = part.count, count; left > 0; left -= count) {
        float run[TERM_RUN];
        count = min64(min64(left, run_length(&at, &s->summed)), TERM_RUN);
        of.kernel(of.state, at.offset, s->summed.loops[0].stride, count, run);
        vf lanes = vf_zero();
        for (int64_t i = 0; i < count; i += LANES)
            lanes = vf_add(lanes, vf_first_upto(vf_load(run + i), count - i, vf_zero()));
        total += vf_sum(lanes);
        advance(&at, &s->summed, count);
    }
    return (float)total;
}

static void add_terms(const broadcast_sum *s, term_source of, const cursor *first, int64_t count,
                      range part, float *sums) {
    if (s->across) {
        add_across(s, of, first, count, part, sums);
        return;
    }
    cursor sum = *first;
    for (int64_t i = 0; i < count; i++, move_cursor(&sum, &s->kept, 0, 1))
        sums[i] = add_along(s, of, &sum, part);
}

static void store_columns(target_run run, float_rows from) {
    const sum_target *to = &run.to;
    for (int64_t first = 0; to->data && first < run.count; first += TERM_RUN) {
        int64_t count = min64(run.count - first, TERM_RUN);
        vf sums[TERM_RUN / LANES];
        for (int64_t row = 0; row < from.rows; row++)
            for (int64_t i = 0; i < count; i += LANES) {
                vf term = vf_load_upto(from.data + row * from.pitch + first + i, count - i);
                sums[i / LANES] = row ? vf_add(sums[i / LANES], term) : term;
            }
        for (int64_t i = 0; i < count; i += LANES)
            store_gradient(any_vector(to->dtype, first + i, run.count),
                           float_at(to->dtype, to->data, run.offset), run.step, sums[i / LANES],
                           to->accumulate, false);
    }
}

const sum_kernels SIMD_NAME(sum_kernels) = {add_terms, store_columns};
