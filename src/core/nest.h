/* Loop nests: the axes of several tensors of one shape, put in memory order and merged. */
#ifndef OPS_CORE_NEST_H
#define OPS_CORE_NEST_H

#include "core/tensor.h"

enum { NEST_TENSORS = 8 };

typedef struct loop {
    int64_t size;
    int64_t stride[NEST_TENSORS]; /* in elements; 0 for a tensor that is broadcast or absent */
} loop;

/* The innermost loop comes first. There is always one; only a lone loop has size 0 or 1. */
typedef struct nest {
    int rank;
    loop loops[OPS_MAX_RANK];
} nest;

/* Gives a loop for each axis of `like`, with the strides of `tensors` broadcast to it. Null tensors
 * are skipped. */
ops_status loops_of(const ops_tensor *like, int count, const ops_tensor *const *tensors,
                    const char *const *names, loop *loops);

/* Orders loops by the strides of tensor `leader`, and merges those that every tensor allows. */
nest nest_of(int count, const loop *loops, int leader);

/* The iterations of the loops from `first` outwards. */
static inline int64_t nest_size(const nest *n, int first) {
    int64_t size = 1;
    for (int i = first; i < n->rank; i++)
        size *= n->loops[i].size;
    return size;
}

/* A place in a nest. */
typedef struct cursor {
    int64_t index[OPS_MAX_RANK];
    int64_t offset[NEST_TENSORS];
} cursor;

static inline void move_cursor(cursor *c, const nest *n, int level, int64_t steps) {
    c->index[level] += steps;
    for (int t = 0; t < NEST_TENSORS; t++)
        c->offset[t] += steps * n->loops[level].stride[t];
}

static inline cursor cursor_at(const nest *n, int64_t position) {
    cursor c = {{0}, {0}};
    for (int i = 0; i < n->rank && position > 0; position /= n->loops[i++].size)
        move_cursor(&c, n, i, position % n->loops[i].size);
    return c;
}

/* The iterations that the innermost loop has left. */
static inline int64_t run_length(const cursor *c, const nest *n) {
    return n->loops[0].size - c->index[0];
}

/* Moves on by at most run_length() iterations. */
static inline void advance(cursor *c, const nest *n, int64_t steps) {
    move_cursor(c, n, 0, steps);
    for (int i = 0; i + 1 < n->rank && c->index[i] == n->loops[i].size; i++) {
        move_cursor(c, n, i, -c->index[i]);
        move_cursor(c, n, i + 1, 1);
    }
}

#endif
