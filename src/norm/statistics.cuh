/* What the norms' kernels share: their tensors, and means and variances that do not cancel. */
#ifndef OPS_NORM_STATISTICS_CUH
#define OPS_NORM_STATISTICS_CUH

#include "cuda/epilogue.cuh"
#include "cuda/parameters.cuh"
#include "cuda/team.cuh"

extern "C" {
#include "norm/cuda.h"
}

struct norm_job {
    void *data[NORM_TENSORS]; /* null if absent */
    ops_dtype dtype[NORM_TENSORS];
    int64_t vector_stride[NORM_TENSORS];
    device_nest<NEST_TENSORS> groups;
    int64_t members;
    float epsilon, momentum;
    activation act;
    ops_kind kind;
    bool given_statistics, biased_var;

    norm_job() = default;
    norm_job(const launch *l) {
        const norm_problem *p = (const norm_problem *)l->problem;
        for (int t = 0; t < NORM_TENSORS; t++)
            data[t] = norm_data(l, t), dtype[t] = p->dtype[t],
            vector_stride[t] = p->vector_stride[t];
        groups = p->groups, members = nest_size(&p->members, 0);
        epsilon = p->epsilon, momentum = p->momentum, act = p->act, kind = p->kind;
        given_statistics = p->given_statistics, biased_var = p->biased_var;
    }

    DEVICE float load(int tensor, int64_t offset, float absent = 0) const {
        return load_or(absent, dtype[tensor], data[tensor], offset);
    }
    DEVICE pending_float request(int tensor, int64_t channel, float absent = 0) const {
        return {absent, dtype[tensor], data[tensor], channel * vector_stride[tensor]};
    }
    DEVICE float of_channel(int tensor, int64_t channel, float absent = 0) const {
        return request(tensor, channel, absent).value();
    }
    DEVICE void store(int tensor, int64_t offset, float value) const {
        if (data[tensor])
            store_float(dtype[tensor], data[tensor], offset, value);
    }
    DEVICE float inv_std(float variance) const {
        return __frsqrt_rn(variance + epsilon);
    }

    /* Writes the saved statistics of a group at these offsets, and batchnorm's running ones. */
    DEVICE void save(int64_t channel, int64_t mean_at, int64_t inv_std_at, float mean,
                     float variance) const {
        store(NORM_MEAN, mean_at, mean);
        store(NORM_INV_STD, inv_std_at, inv_std(variance));
        blend(NORM_RUNNING_MEAN, NORM_NEXT_MEAN, channel, mean);
        blend(NORM_RUNNING_VAR, NORM_NEXT_VAR, channel,
              biased_var ? variance : variance * ((float)members / (float)(members - 1)));
    }

  private:
    DEVICE void blend(int running, int next, int64_t channel, float batch) const {
        float old = of_channel(running, channel);
        store(next, channel * vector_stride[next],
              members ? (1 - momentum) * old + momentum * batch : old);
    }
};

/* A count, a mean and the sum of squared deviations from it, merged by Chan's formula. The gap
 * between two large means needs more digits than f32 has. */
struct moments {
    double mean;
    float count, squares;

    DEVICE moments operator+(const moments &other) const {
        if (count == 0 || other.count == 0)
            return count == 0 ? other : *this;
        float total = count + other.count, share = other.count / total;
        float gap = (float)(other.mean - mean);
        return {mean + gap * share, total, squares + other.squares + gap * share * count * gap};
    }
    DEVICE float variance() const {
        return count > 0 ? squares / count : 0;
    }
};

/* The sums of the deviations from a first mean and of their squares. The former corrects that mean
 * for its rounding, which makes it exact for a constant group. */
struct deviations {
    float sum, squares;

    DEVICE void add(float deviation) {
        sum += deviation, squares = fmaf(deviation, deviation, squares);
    }
    DEVICE deviations operator+(const deviations &other) const {
        return {sum + other.sum, squares + other.squares};
    }
    /* Moves `mean` if the group is centred, and returns the variance. */
    DEVICE float settle(float count, bool centred, float &mean) const {
        const float share = 1 / count, correction = centred ? sum * share : 0;
        mean += correction;
        return clamp_keeping_nan(squares * share - correction * correction, 0, INFINITY);
    }
};

template <typename V>
DEVICE V total_of(team &t, V value) {
    return t.reduce(value, [](const V &a, const V &b) { return a + b; });
}

#endif
