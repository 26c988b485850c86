/* Tensor cores multiply int8 factors as they are stored, and take padding as 0. Over the taps that
 * meet the input,
 *
 *     sum (x - x_zero) (w - w_zero) = sum x w  -  x_zero sum w  -  w_zero sum (x - x_zero)
 *
 * so a pass before the product puts the last two sums in the workspace. Which taps meet the input
 * depends on a row's border: how many hang over each end of each axis. */
#ifndef OPS_GEMM_CUDA_ZERO_POINTS_H
#define OPS_GEMM_CUDA_ZERO_POINTS_H

#include "gemm/cuda/product.h"

static inline int64_t count_taps_within(const window_axis *w, int64_t distance) {
    return min64(ceil_div(max64(distance, 0), w->dilation), w->taps);
}

static inline int64_t most_taps_before(const window_axis *w) {
    return count_taps_within(w, w->pad);
}

static inline int64_t most_taps_after(const window_axis *w) {
    int64_t last = (w->out - 1) * w->stride + (w->taps - 1) * w->dilation - w->pad;
    return count_taps_within(w, last - (w->in - 1));
}

const char *refuse_zero_points(const gpu_product *p);

/* Lays out p->sums from `workspace`, which is null for planning, and returns their bytes. */
int64_t place_zero_point_sums(gpu_product *p, char *workspace);

double zero_point_seconds(const machine *m, const gpu_product *p);

ops_status sum_for_zero_points(const launch *l, const gpu_product *p);

#endif
