/* What the norms' CPU solvers and kernels share. */
#ifndef OPS_NORM_CPU_H
#define OPS_NORM_CPU_H

#include "core/view.h"
#include "norm/norm.h"

#include <math.h>

/* `squares` is the sum of the squared deviations from the mean. */
typedef struct moments {
    double count, mean, squares;
} moments;

static inline moments merge_moments(moments a, moments b) {
    double count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
    if (a.count == 0)
        return b;
    return (moments){count, a.mean + gap * share,
                     a.squares + b.squares + gap * gap * a.count * share};
}

static inline float variance_of(moments m) {
    return m.count > 0 ? (float)(m.squares / m.count) : 0;
}

/* One run of a solver. */
typedef struct norm_run {
    const launch *launch;
    const norm_problem *problem;
    void *data[NORM_TENSORS]; /* null if absent */
    ops_dtype dtype;          /* of x and the others of its shape */
    bool stream;              /* y is stored past the caches */
} norm_run;

norm_run norm_run_of(const launch *l, bool stream);

/* An element of a small tensor, whose type may differ from x's. */
static inline float read_float(const norm_run *r, int tensor, int64_t offset) {
    ops_dtype dtype = r->problem->dtype[tensor];
    return dtype == OPS_F32 ? ((const float *)r->data[tensor])[offset]
                            : (float)ops_element_get(dtype, r->data[tensor], offset);
}

static inline view vector_of(const norm_run *r, int tensor) {
    return (view){r->data[tensor], r->problem->dtype[tensor], 0, r->problem->vector_stride[tensor]};
}

/* Writes those of mean, inv_std, next_mean and next_var that the call has, for the group at `at`.
 */
void save_statistics(const norm_run *r, const cursor *at, moments m);

/* The coefficients of y = (x - mean) * gain + shift, for each channel of a pixel. */
typedef struct channel_table {
    float *mean, *gain, *shift;
} channel_table;

/* Rows of contiguous elements, which line up with a channel_table. */
typedef struct pixel_rows {
    int64_t offset[NORM_Y + 1], stride[NORM_Y + 1];
    int64_t rows, length;
} pixel_rows;

/* For each channel: a value near its mean, and the moments of its values less that one. */
typedef struct channel_moments {
    float *pivot, *mean, *squares;
} channel_moments;

typedef struct group_kernels {
    /* Measures and normalizes whole groups. */
    void (*whole_groups)(const norm_run *r, range groups);
    /* The same in two steps, for some members of one group. */
    moments (*measure_part)(const norm_run *r, const cursor *group, range members);
    void (*normalize_part)(const norm_run *r, const cursor *group, range members, moments m);
} group_kernels;
SIMD_DECLARE(group_kernels, group_kernels);

typedef struct channel_kernels {
    void (*measure_channels)(const norm_run *r, const pixel_rows *pixels, channel_moments to);
    /* The mean and the variance have a column for each channel. */
    void (*fill_table)(const norm_run *r, view mean, view variance, channel_table to);
    void (*normalize_channels)(const norm_run *r, const pixel_rows *pixels, channel_table table);
} channel_kernels;
SIMD_DECLARE(channel_kernels, channel_kernels);

/* Offers a configuration with either kind of stores, told apart by its first knob. */
void offer_norm_stores(const request *r, offers *to, config c);

extern const solver norm_channels, norm_groups;

#endif
