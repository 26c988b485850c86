/* What the Hopper engine's host side and its kernel agree on. */
#ifndef OPS_GEMM_CUDA_WGMMA_H
#define OPS_GEMM_CUDA_WGMMA_H

#include "cuda/tensor_map.h"
#include "gemm/cuda/engine.h"

/* KNOB_SHARED: the factor that the two blocks of a cluster have in common and load half each of. */
enum { SHARES_NOTHING, SHARES_X, SHARES_W };

enum {
    WGMMA_ROWS = 64,
    PANEL = 64, /* the width of a 16-bit box whose rows run across the depth */
    MOST_STAGES = 12,
    MOST_TEAMS = 3,
    /* Each consumer warp has two buffers of one fragment for its stores. */
    STORE_BYTES_PER_GROUP = 4 * 2 * 2048,
    BARRIER_BYTES = 256
};

/* How a factor gets to shared memory. */
typedef enum tma_route { LOAD_ROWS, LOAD_COLUMNS, LOAD_WINDOWS, LOAD_DEEP_WINDOWS } tma_route;

typedef struct wgmma_plan {
    int rows, cols;  /* of a tile */
    int groups;      /* warpgroups that share a tile... */
    int teams;       /* ...and sets of those, which take tiles in turn */
    int shared;      /* KNOB_SHARED */
    int stages;      /* of the ring in shared memory */
    int steps;       /* of a whole sum */
    int split_steps; /* of each split but the last */
    int tap_steps;   /* of one tap */
    int band;        /* tiles are walked down bands of this many columns of tiles */
    int64_t row_tiles, col_tiles, tiles; /* counting a cluster's two as one */
    int blocks, shared_bytes;
    tma_route route[2];
    bool stores_by_tma; /* rows that are one stride apart... */
    bool stores_pixels; /* ...or those of an image, in a plain ending */
    bool ends_plainly;  /* see wgmma_stores.cuh and wgmma_quantized.cuh */
    bool streams_w;     /* it is large, and read once */
    bool lean;          /* KNOB_LEAN */
} wgmma_plan;

typedef struct wgmma_maps {
    CUtensorMap factor[2], y;
} wgmma_maps;

/* One for each type, to compile side by side. */
typedef ops_status wgmma_launcher(const launch *l, const gpu_product *p, const wgmma_plan *plan,
                                  const wgmma_maps *maps);
wgmma_launcher launch_wgmma_f16, launch_wgmma_bf16, launch_wgmma_tf32, launch_wgmma_int8,
    launch_wgmma_fp8;

/* The product itself, or its transpose. Plans are for this one. */
gpu_product as_wgmma_runs(const gpu_product *p);

/* Fills in `route`, and how y is stored. */
void route_operands(const gpu_product *p, wgmma_plan *plan);

void plan_wgmma(const machine *m, const gpu_product *p, const int64_t *knob, wgmma_plan *plan);
void propose_wgmma(const machine *m, const gpu_product *given, tilings *to);

#endif
