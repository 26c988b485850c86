/* How blocks share a processor's shared memory. */
#ifndef OPS_CUDA_OCCUPANCY_H
#define OPS_CUDA_OCCUPANCY_H

#include "core/solver.h"

/* The driver takes so much beside each block's own. */
enum { BLOCK_RESERVED_BYTES = 1024 };

static inline int blocks_that_fit(const machine *m, int bytes) {
    return (m->shared_bytes + BLOCK_RESERVED_BYTES) / (bytes + BLOCK_RESERVED_BYTES);
}

static inline int bytes_for_each(const machine *m, int blocks) {
    return (m->shared_bytes + BLOCK_RESERVED_BYTES) / blocks - BLOCK_RESERVED_BYTES;
}

#endif
