/* What the host side of the mma and fma engines and their kernel agree on. */
#ifndef OPS_GEMM_CUDA_TILES_H
#define OPS_GEMM_CUDA_TILES_H

#include "gemm/cuda/engine.h"

/* The sides of the two square tiles, and how many small ones a processor holds. */
enum { SMALL_TILE = 64, LARGE_TILE = 128, SMALL_TILES_AT_ONCE = 3 };

/* A true f32 sum of more steps than this is added up in blocks, so that its rounding errors do not
 * pile up. Only a small tile has the registers for that. */
enum { LONG_SUM_STEPS = 512, BLOCK_STEPS = 16 };

/* The depth is counted in chunks, and each tap has whole ones. */
static inline int64_t count_tap_chunks(const gpu_product *p) {
    return ceil_div(p->channels, chunk_elements(p));
}

static inline int64_t count_steps(const gpu_product *p) {
    return ceil_div(count_tap_chunks(p) * product_taps(p), STEP_BYTES / CHUNK_BYTES);
}

/* Whether the fma engine can load a factor in whole chunks. Otherwise it transposes word by word.
 */
static inline bool has_plain_columns(const gpu_product *p, int operand) {
    return !p->operand[PRODUCT_X].by_pixel && has_aligned_columns(p, operand);
}

ops_status launch_mma_int8(const launch *l, const gpu_product *p);
ops_status launch_mma_16_bits(const launch *l, const gpu_product *p);
ops_status launch_mma_tf32(const launch *l, const gpu_product *p);
ops_status launch_fma(const launch *l, const gpu_product *p);

#endif
