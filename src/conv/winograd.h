/* What the parts of the Winograd solver share. */
#ifndef OPS_CONV_WINOGRAD_H
#define OPS_CONV_WINOGRAD_H

#include "conv/cpu.h"
#include "conv/winograd_grid.h"

/* A vector for each point of a tile, row by row, `stride` apart. */
typedef struct point_list {
    float *data;
    int64_t stride;
} point_list;

/* Each kernel transforms one tile, whose pixels are listed row by row, over `channels` contiguous
 * channels. The points hold whole vectors. */
typedef struct winograd_kernels {
    void (*input[TILINGS])(ops_dtype dtype, const void *const *pixels, point_list to,
                           int64_t channels);
    void (*output[TILINGS])(point_list from, void *const *pixels, int64_t channels,
                            const bias_and_clamp *epilogue);
    /* From the taps of a filter to its weight points, over `count` elements in whole vectors. */
    void (*weights[TILINGS])(point_list taps, point_list to, int64_t count);
} winograd_kernels;
SIMD_DECLARE(winograd_kernels, winograd_kernels);

/* Transformed weights: [group][weight point][panel][depth tap][channel][filter of the panel]. */
extern const weight_layout winograd_weights;

/* Writes a range of a group's filters in that layout, as if there were no others. */
void transform_filters(const launch *l, int variant, int64_t group, range filters, float *to);

static inline int winograd_variant(int64_t tiling_index, int64_t vectors) {
    return (int)(vectors * TILINGS + tiling_index);
}

enum {
    KNOB_TILING,
    KNOB_TILE_PARTS,
    KNOB_FILTER_PARTS,
    KNOB_PANEL_VECTORS,
    KNOB_CHUNK,
    KNOB_OWN_WEIGHTS, /* 1: each task transforms plain weights for itself, a chunk at a time */
};

/* The sizes that follow from a problem and a configuration. */
typedef struct winograd_geometry {
    tile_grid grid;
    int points;
    int64_t depth, panel_width;

    /* A worker's slot, in elements. */
    int64_t block_tiles;
    int64_t input_row, input_stride; /* transformed inputs: [point][tile][depth] */
    int64_t product_stride;          /* products: [point][tile][chunk] */
    int64_t staged, finished, weights;
} winograd_geometry;

winograd_geometry winograd_geometry_of(const machine *m, const conv_problem *p,
                                       const int64_t *knob);
int64_t winograd_slot_bytes(const winograd_geometry *g, const int64_t *knob);

const char *winograd_refuse(const request *r);
void winograd_propose(const request *r, offers *to);

#endif
