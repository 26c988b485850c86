/* How Winograd's tiles cover the outputs, in a convolution and in its weight gradient. */
#ifndef OPS_CONV_WINOGRAD_GRID_H
#define OPS_CONV_WINOGRAD_GRID_H

#include "conv/conv.h"
#include "conv/winograd_schemes.h"

enum {
    FEWEST_WINOGRAD_CHANNELS = 8, /* below this, the transforms cost more than they save */
    TILES_AT_ONCE = 8,            /* neighbours along a row that are read or written together */
    MAX_RUN_INPUTS = TILES_AT_ONCE * (MAX_POINTS - 1) + 1, /* along that row */
};

bool tiling_fits(int64_t index, const conv_axis axis[AXES]);

/* Why the request's math or a filter of these axes rules out every tiling, or null. */
const char *refuse_tilings(const request *r, const conv_axis axis[AXES]);

/* Tiles are numbered in row-major order. A dilated axis is so many interleaved dense ones, each of
 * `per_phase` tiles. */
typedef struct tile_grid {
    tiling tiling;
    int64_t batch, per_phase[AXES], along[AXES], tiles;
} tile_grid;

tile_grid tile_grid_of(int64_t tiling_index, int64_t batch, const conv_axis axis[AXES]);

/* Up to TILES_AT_ONCE neighbouring tiles of one row, and the first output of the first. */
typedef struct tile_row {
    int64_t count, image, first[AXES];
} tile_row;

/* The one that a range of tiles starts with. */
tile_row first_tile_row(const tile_grid *g, const conv_axis axis[AXES], range tiles);

#endif
