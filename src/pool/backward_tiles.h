/* Pooling's gradient on the CPU, cut into tiles of dx. */
#ifndef OPS_POOL_BACKWARD_TILES_H
#define OPS_POOL_BACKWARD_TILES_H

#include "pool/gather.h"

/* The parts that each axis and the channels are cut into, the kind of stores, and the kernel. */
enum { KNOB_CHANNELS = AXES, KNOB_STREAM, KNOB_METHOD };
enum { BY_CHANNELS, BY_ROWS, BY_PLANES };

static inline bool along_rows(const int64_t *knob) {
    return knob[KNOB_METHOD] != BY_CHANNELS;
}

static inline int64_t channel_unit(const int64_t *knob) {
    return along_rows(knob) ? 1 : MAX_LANES;
}

static inline int64_t axis_unit(const int64_t *knob, int axis) {
    return along_rows(knob) && axis == WIDTH ? MAX_LANES : 1;
}

static inline int64_t count_tiles(const pool_problem *p, const int64_t *knob) {
    return p->batch * knob[KNOB_CHANNELS] * knob[DEPTH] * knob[HEIGHT] * knob[WIDTH];
}

/* Where a window spans whole dense rows, they become one. Small planes then cost one row each. */
pool_backward_problem with_joined_rows(const pool_backward_problem *given);

/* For such a problem. */
int64_t dpool_slot_bytes(const pool_problem *p, const int64_t *knob);

ops_status run_dpool_tiles(const launch *l);

#endif
