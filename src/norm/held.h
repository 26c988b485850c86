/* Cutting a norm into the tiles that clusters hold in shared memory: see held.cuh. */
#ifndef OPS_NORM_HELD_H
#define OPS_NORM_HELD_H

#include "cuda/streaming.h"

enum {
    HELD_THREADS = 640,  /* the most in a block: each then has 96 registers */
    HELD_SUM_BYTES = 8,  /* the most that is summed for a channel at once... */
    HELD_ROUNDS = 2,     /* ...how often that and handing out happen... */
    HELD_TERM_BYTES = 12 /* ...and the most that is handed out */
};

/* What is to be cut. The channels (NHWC) or the pixels (NCHW) are whole chunks. */
typedef struct held_problem {
    ops_dtype dtype;
    bool channels_last;
    int tensors;              /* that are held */
    int registers;            /* of a thread */
    bool activates, is_dense; /* is_dense: the first held tensor */
    int64_t sets, channels, group_channels, pixels;
} held_problem;

typedef struct held_tiling {
    int64_t sets, channels;
    int set_runs;     /* of a lane, in all blocks */
    int tiles, width; /* the tiles of a set, and the channels of each */
    int group_channels;
    int blocks, threads;   /* of a cluster, and of a block */
    int lanes, rows, runs; /* runs: the most of a thread */
    int adders;            /* the threads that add up the rows of a channel */
    /* Shared memory has a slot for the runs of each tensor, the threads' sums, the channels'
     * totals, and for each round the groups' totals from every block, and a table to hand out. */
    int slot_bytes, sums_at, totals_at, inboxes_at, inbox_bytes, tables_at, shared_bytes;
    int ahead, share_bytes; /* look_ahead(): by so many blocks, each with so much; 0 for none */
} held_tiling;

/* Offers the better tilings that fit. `c` has the time of any other kernels, and the workspace
 * for each block of a cluster. */
void offer_held_tilings(const request *r, offers *to, const held_problem *p, bool has_clusters,
                        config c);

held_tiling held_tiling_of(const machine *m, const held_problem *p, const config *c);

#endif
