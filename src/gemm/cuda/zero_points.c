#include "gemm/cuda/zero_points.h"

enum {
    MOST_TAPS = 4096, /* their sums lie in shared memory */
    MOST_BORDERS = 1 << 16,
    LINE_COLUMNS = 64 /* a fragment reads so many sums of w, inside y or not */
};

#define PASS_SECONDS 2e-6
/* For one warp's turn at one tap, as a share of the whole GPU's time. */
#define TAP_SECONDS 1e-10

static bool is_needed(const gpu_product *p, int zero_point) {
    return p->epilogue.dtype[zero_point] && p->channels > 0 && product_taps(p) > 0;
}

static double count_borders(const gpu_product *p) {
    double borders = 1;
    for (const window_axis *w = p->window; w < p->window + WINDOW_AXES; w++)
        borders *= (double)(most_taps_before(w) + 1) * (double)(most_taps_after(w) + 1);
    return borders;
}

const char *refuse_zero_points(const gpu_product *p) {
    if (is_needed(p, PRODUCT_X_ZERO) &&
        (product_taps(p) > MOST_TAPS || count_borders(p) > MOST_BORDERS))
        return "with a zero point, the filter has too many taps or too many of them in the padding";
    return NULL;
}

static uint32_t *take(char *workspace, int64_t *used, int64_t count) {
    int64_t start = *used;
    *used += round_up(count * (int64_t)sizeof(uint32_t), DEVICE_ALIGNMENT);
    return workspace ? (uint32_t *)(workspace + start) : NULL;
}

int64_t place_zero_point_sums(gpu_product *p, char *workspace) {
    zero_point_sums *sums = &p->sums;
    int64_t used = 0;
    if (is_needed(p, PRODUCT_X_ZERO)) {
        sums->borders = (int64_t)count_borders(p);
        sums->line = round_up(p->n, LINE_COLUMNS);
        sums->of_w = take(workspace, &used, p->batches * sums->borders * sums->line);
        if (sums->borders > 1)
            sums->border = take(workspace, &used, p->m);
    }
    if (is_needed(p, PRODUCT_W_ZERO))
        sums->of_x = take(workspace, &used, p->batches * p->m);
    return used;
}

static double pass_seconds(const machine *m, const gpu_product *p, int64_t rows) {
    double taps = (double)p->batches * (double)rows * (double)product_taps(p);
    return PASS_SECONDS + taps * TAP_SECONDS + cuda_memory_seconds(m, taps * (double)p->channels);
}

double zero_point_seconds(const machine *m, const gpu_product *p) {
    return (is_needed(p, PRODUCT_X_ZERO) ? pass_seconds(m, p, p->n) : 0) +
           (is_needed(p, PRODUCT_W_ZERO) ? pass_seconds(m, p, p->m) : 0);
}
