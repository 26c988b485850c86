/* What the norms' CPU solvers and kernels share. */
#ifndef OPS_NORM_CPU_H
#define OPS_NORM_CPU_H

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
    float *data[NORM_TENSORS]; /* null if absent */
    bool stream;               /* y is stored past the caches */
} norm_run;

norm_run norm_run_of(const launch *l, bool stream);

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
    /* The statistics have one value for each channel, `step` apart. */
    void (*fill_table)(const norm_run *r, const float *const statistics[2], const int64_t step[2],
                       channel_table to);
    void (*normalize_channels)(const norm_run *r, const pixel_rows *pixels, channel_table table);
} channel_kernels;
SIMD_DECLARE(channel_kernels, channel_kernels);

extern const solver norm_channels, norm_groups;

#endif
