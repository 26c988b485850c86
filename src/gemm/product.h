/* One task's block of y, over the whole reduction: the loops around the tile kernel.
 *
 * The reduction is cut into stretches of a fixed depth. Each is summed from zero and then added to
 * the earlier ones, which keeps B's part in cache and the error of long sums small. */
#ifndef OPS_GEMM_PRODUCT_H
#define OPS_GEMM_PRODUCT_H

#include "gemm/tile.h"

/* At least so many floats, in an odd number of cache lines: what lies this far apart falls into
 * different sets of a cache. */
static inline int64_t odd_lines(int64_t elements) {
    const int64_t line = CACHE_LINE / sizeof(float);
    return (ceil_div(elements, line) | 1) * line;
}

/* Rows a multiple of 1 KiB apart crowd into a few sets of L1. */
static inline bool crowds_cache(int64_t stride) {
    return stride != 0 && stride % 256 == 0;
}

/* The knobs of every solver that is made of products. */
enum {
    KNOB_ROW_PARTS,
    KNOB_COL_PARTS,
    KNOB_DEPTH,   /* of a stretch */
    KNOB_VECTORS, /* in a panel */
    KNOB_B_SOURCE,
    KNOB_A_SOURCE,
    KNOB_OWN /* the first of a solver's own */
};

typedef enum a_source {
    A_IN_PLACE, /* a stretch of B stays in L2, and the rows of A go past it */
    A_COPIED,   /* the same, but they are made contiguous f32 first, in chunks */
    A_RESIDENT, /* such a chunk stays in L2, and the panels of a wide B go past it */
    A_SPARSE,   /* in place, and blocks in which it has enough zeros go to the sparse kernel */
    A_THIN      /* in place, for the thin kernel */
} a_source;

static inline bool copies_a(const int64_t *knob) {
    return knob[KNOB_A_SOURCE] == A_COPIED || knob[KNOB_A_SOURCE] == A_RESIDENT;
}

typedef enum b_source {
    B_PACKED,   /* it is in panels already */
    B_PACK_NOW, /* each stretch is packed into the slot */
    B_IN_PLACE  /* it has contiguous rows of f32, and is read as it is */
} b_source;

enum {
    MAX_STRETCH = 1024,
    MAX_RUNS = 256,           /* in a stretch */
    REPRODUCIBLE_DEPTH = 256, /* at most MAX_RUNS, so that strides cannot move a stretch's end */
};

typedef struct product {
    /* The solver sets these after product_start(), and fills the three lists of rows. */
    row_view a;
    view b; /* packed: `row` is a panel's width, and `col` the distance between panels */
    output_block out;
    float *raw; /* if not null, it takes the bare sums, and `out` is not used */
    /* Optional, with B_PACK_NOW: makes the panels for some rows of B, in place of a copy. Then `b`
     * has no data, and a `row` of 1. */
    void (*unpack)(const void *state, panels to, range depth);
    const void *unpack_state;

    const machine *machine;
    const int64_t *knob;
    int64_t rows, cols, sums_row;
    char *slot;
    bool resume;
    int run_count;
    int64_t depth; /* of the runs so far */
    run runs[MAX_RUNS];
} product;

void product_start(product *p, const launch *l, int64_t rows, int64_t cols, void *slot);

/* In place of setting `a` and `b`, for an empty sum: its factors may be null. */
void product_sum_nothing(product *p);

/* Adds a run to the reduction. Its offsets count from `a` and `b` as the solver set them. */
void product_add(product *p, run added);

void product_finish(product *p);

/* The rows and the columns of task `index` of row_parts * col_parts. */
void product_part(const launch *l, int64_t m, int64_t n, int64_t index, range *rows, range *cols);

/* The largest B that stays in L2 while a large A and y pass through it. */
static inline int64_t lasting_b_bytes(const machine *m) {
    return m->l2_bytes / 6;
}

/* What a solver adds to each task. */
typedef struct product_extra {
    double cycles;
    int64_t slot_bytes;
} product_extra;

/* What the cost model needs to know of `count` independent m x n x k products. */
typedef struct product_shape {
    int64_t m, n, k, count;
    int64_t runs;         /* in the reduction */
    int64_t a_step;       /* between the elements of a run */
    int64_t a_row;        /* between most rows of A */
    double a_reuse;       /* how many rows of A hold each element; 1 unless they overlap */
    double work;          /* the share of m x n x k that is not skipped */
    int64_t regions;      /* products into which the rows are cut whatever the parts */
    int64_t b_row, b_col; /* strides, unless B is packed */
    bool narrow_a;        /* its type is not f32 */
    const epilogue *epilogue;
    bool contiguous_y;
    /* Optional: the extra for a task of this size, or false if it cannot be so large. */
    bool (*extra)(const request *r, int64_t rows, int64_t cols, product_extra *extra);
} product_shape;

/* Offers the blockings of a shape. `base` has KNOB_B_SOURCE, the solver's own knobs, the layout of
 * a packed B, and any seconds and shared bytes beyond those of the products. */
void product_propose(const request *r, offers *to, const product_shape *shape, const config *base);

/* The slot that product_start() needs. `keeps_sums`: there are several stretches, or the tiles do
 * not finish the output. */
int64_t product_slot_bytes(const machine *m, const int64_t *knob, int64_t rows, int64_t cols,
                           bool keeps_sums);

#endif
