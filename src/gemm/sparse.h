/* The CPU kernel for a block whose A is about half zeros or more, as the output of a ReLU is. */
#ifndef OPS_GEMM_SPARSE_H
#define OPS_GEMM_SPARSE_H

#include "gemm/tile.h"

enum {
    SPARSE_PANELS = 4,       /* that it takes at once */
    SPARSE_DEPTH = 64,       /* steps that it takes at once: a bit for each in one word */
    SPARSE_FEWEST_ROWS = 12, /* to pay for bringing B into L1 */
};

/* It loads a vector for each multiply-add, and its part of B must fit L1 with room to spare. Of the
 * instruction sets, only AVX2 is known to suit that. */
static inline bool suits_sparse_kernel(const machine *m, int64_t vectors) {
    return m->lanes == 8 && vectors > 1;
}

typedef struct sparse_kernels {
    /* Samples A, and if it has enough zeros, does what the tile kernel would for some leading
     * columns. Returns their count. A has contiguous rows, and B is in panels of 2 or 3 vectors.
     * The sums are the same but for the sign of a zero. */
    int64_t (*multiply)(const tile_block *block);
} sparse_kernels;
SIMD_DECLARE(sparse_kernels, sparse_kernels);

#endif
