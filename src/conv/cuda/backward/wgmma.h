/* What the host side of the weight gradient's Hopper engine and its kernel agree on.
 *
 * A panel is 64 channels of one factor at one tap. A tile is a few panels of the plain factor by a
 * few of the windowed one. Narrow groups go in bundles that fill a panel: all channels of a bundle
 * are multiplied, and only the sums within a group are kept.
 *
 * wgmma reads 32-bit factors across the depth only from registers, and only its first. So in TF32
 * the factors change places, and the plain one must have contiguous pixels. */
#ifndef OPS_CONV_CUDA_BACKWARD_WGMMA_H
#define OPS_CONV_CUDA_BACKWARD_WGMMA_H

#include "conv/cuda/backward/job.h"
#include "cuda/tensor_map.h"

enum {
    PANEL_CHANNELS = 64,
    CHANNEL_STEP_BYTES = 128,
    PANEL_STEP_BYTES = PANEL_CHANNELS * CHANNEL_STEP_BYTES,
    MOST_TILE_PANELS = 12,
    DEEPEST_RING = 12,
    RING_ALIGNMENT = 1024,
    RING_BARRIER_BYTES = 2 * DEEPEST_RING * 8
};

typedef struct panel_plan {
    int down, across; /* warpgroups, each with one panel of the left factor... */
    int width;        /* ...and so many of the other */
    int left;         /* PLAIN, or in TF32 WINDOWED */
    int step_pixels;
    int bundle; /* groups */
    int bundles;
    int tap_panels[FACTORS], panels[FACTORS]; /* of a bundle: at one tap, and at all */
    int tiles[FACTORS];
    int steps, split_steps, stages;
    bool flat[FACTORS]; /* it has one tap, and one stride from each pixel to the next */
    bool deep;
} panel_plan;

typedef struct panel_maps {
    CUtensorMap factor[FACTORS];
} panel_maps;

ops_status launch_panels(const launch *l, const weights_job *job, const panel_plan *plan,
                         const panel_maps *maps);

#endif
