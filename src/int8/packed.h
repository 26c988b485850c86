/* The packed weights of int8 products on the CPU. */
#ifndef OPS_INT8_PACKED_H
#define OPS_INT8_PACKED_H

#include "core/parallel.h"
#include "int8/split.h"

/* The variants of packed weights. Only constant ones are worth trying to split; see split.h. */
enum { WHOLE_WEIGHTS, SPLIT_WEIGHTS };

/* Packed weights are `count` matrices of depth x cols, each as its columns' sums, its panels, and
 * in the split variant its excesses. */
typedef struct packing {
    int64_t count, depth, cols;
    const ops_tensor *tensor;
    int8_weights (*matrix)(const void *problem, const ops_tensor *w, int64_t index);
} packing;

size_t packed_int8_bytes(const machine *m, const packing *all, int variant);
ops_status pack_int8(const launch *l, const packing *all, int variant, void *packed);

#define INT8_PACKING_SECONDS_PER_BYTE (0.3 / CPU_HERTZ)

static inline int64_t panel_bytes(const dot_kernels *k, int64_t depth) {
    return round_up(depth, QUAD) * k->width;
}

static inline int64_t totals_bytes(const dot_kernels *k, int64_t cols) {
    return slot_part(round_up(cols, k->width) * (int64_t)sizeof(uint32_t));
}

static inline int64_t matrix_bytes(const dot_kernels *k, int64_t depth, int64_t cols) {
    return totals_bytes(k, cols) + slot_part(ceil_div(cols, k->width) * panel_bytes(k, depth));
}

/* A matrix in panels, from a column on. */
typedef struct packed_matrix {
    uint32_t *totals;
    int8_panels panels;
    excess_lists *excesses; /* null unless the panels are split */
    int64_t list;           /* of the first panel's first stretch */
} packed_matrix;

static inline packed_matrix matrix_in(const dot_kernels *k, char *memory, int64_t depth,
                                      int64_t cols, int64_t first) {
    int64_t stride = panel_bytes(k, depth);
    return (packed_matrix){
        (uint32_t *)memory + first,
        {(int8_t *)memory + totals_bytes(k, cols) + first / k->width * stride, stride}};
}

static inline uint8_t flip_between(ops_dtype given, ops_dtype wanted) {
    return given == wanted ? 0 : TOP_BIT;
}

static inline int64_t stored_bytes(const machine *m, int64_t depth, int64_t cols, int variant) {
    return matrix_bytes(SIMD_PICK(dot_kernels, m), depth, cols) +
           (variant == SPLIT_WEIGHTS ? excess_bytes(m, depth, cols) : 0);
}

#endif
