/* What the kernels of the norms' gradients share. */
#ifndef OPS_NORM_BACKWARD_CUH
#define OPS_NORM_BACKWARD_CUH

#include "act/derivative.cuh"
#include "cuda/broadcast_sum.cuh"
#include "cuda/gradient.cuh"
#include "cuda/parameters.cuh"

extern "C" {
#include "norm/backward.h"
extern const solver dnorm_cuda_rows, dnorm_cuda_held, dnorm_cuda_channels;
}

/* z = inv_std * scale * (x - mean) + shift */
struct channel_terms {
    float mean, inv_std, scale, shift;
};

struct dnorm_job {
    void *data[DNORM_TENSORS]; /* null if absent */
    ops_dtype dtype[DNORM_TENSORS];
    dnorm_axis view[VIEW_AXES];
    device_derivative act;
    float epsilon, share; /* share: one over the members of a group */
    bool given_statistics, accumulate;

    dnorm_job() = default;
    dnorm_job(const launch *l) {
        const dnorm_problem *p = (const dnorm_problem *)l->problem;
        for (int t = 0; t < DNORM_TENSORS; t++)
            data[t] = dnorm_data(l, t), dtype[t] = p->dtype[t];
        memcpy(view, p->view, sizeof view);
        act = p->act, epsilon = p->epsilon, share = (float)(1 / (double)max64(p->members, 1));
        given_statistics = p->given_statistics, accumulate = p->accumulate;
    }

    DEVICE float load(int tensor, int64_t offset, float absent = 0) const {
        return load_or(absent, dtype[tensor], data[tensor], offset);
    }
    DEVICE float as_inv_std(float stored) const {
        return given_statistics ? __frsqrt_rn(stored + epsilon) : stored;
    }
    DEVICE pending_float request(int tensor, int64_t offset, float absent = 0) const {
        return {absent, dtype[tensor], data[tensor], offset};
    }
};

/* A channel's terms, on their way. */
struct pending_terms {
    pending_float mean, inv_std, scale, shift;

    pending_terms() = default;
    DEVICE pending_terms(const dnorm_job &n, int64_t image, int64_t channel, int64_t group) {
        const int64_t *across = n.view[CHANNELS].stride, *down = n.view[IMAGES].stride;
        mean = n.request(DNORM_MEAN, image * down[DNORM_MEAN] + group * across[DNORM_MEAN]);
        inv_std =
            n.request(DNORM_INV_STD, image * down[DNORM_INV_STD] + group * across[DNORM_INV_STD]);
        scale = n.request(DNORM_SCALE, channel * across[DNORM_SCALE], 1);
        shift = n.request(DNORM_SHIFT, channel * across[DNORM_SHIFT]);
    }
    DEVICE channel_terms await(const dnorm_job &n) {
        return {mean.await(), n.as_inv_std(inv_std.await()), scale.await(), shift.await()};
    }
};

/* Turns dy into dz, with one branch for all N values. The usual activations are inlined. */
template <int N>
DEVICE void chain_all(const device_derivative &act, const float (&z)[N], float (&d)[N]) {
    if (act.kind <= OPS_ACT_CLAMP) {
        UNROLLED_FOR (i, N)
            d[i] = chain_as<OPS_ACT_CLAMP>(act, z[i], d[i]);
    } else if (act.kind == OPS_ACT_SILU) {
        UNROLLED_FOR (i, N)
            d[i] = chain_as<OPS_ACT_SILU>(act, z[i], d[i]);
    } else {
        UNROLLED_FOR (i, N)
            d[i] = chain_fused(act, z[i], d[i]);
    }
}

/* The sums of something, and of that times `normal`. */
struct alignas(8) sum_pair {
    float plain, weighted;

    DEVICE void add(float value, float weight) {
        plain += value, weighted = fmaf(value, weight, weighted);
    }
    DEVICE sum_pair operator+(const sum_pair &other) const {
        return {plain + other.plain, weighted + other.weighted};
    }
};

DEVICE sum_pair total_of(team &t, sum_pair own) {
    return t.reduce(own, [](sum_pair a, sum_pair b) { return a + b; });
}

/* Stores dshift and dscale, which lie along an axis of the view, as the sums of the columns of a
 * matrix with so many rows. */
ops_status store_column_sums(const launch *l, const sum_pair *matrix, int64_t rows, int axis);

/* Whether all tensors of x's shape can be accessed in chunks along an axis of the view. */
bool has_chunks_along(const request *r, int axis);

/* The time of so many passes over x, in so many launches. */
double dnorm_seconds(const request *r, double passes, int launches);

#endif
