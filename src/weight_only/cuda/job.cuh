/* What the solvers that feed integer weights to tensor cores share. A block takes some rows and
 * columns of y, and where those are too few to fill the GPU, a part of the depth.
 *
 * The workspace holds the aligned copy of a, if there is one, and then the partial sums. */
#ifndef OPS_WEIGHT_ONLY_CUDA_JOB_CUH
#define OPS_WEIGHT_ONLY_CUDA_JOB_CUH

#include "weight_only/cuda/gemm.cuh"

enum { KNOB_SPLITS, KNOB_COPIES_X, KNOB_ROWS, KNOB_LEAN };

/* The depth is split at multiples of a step. */
constexpr int SLICES = 8, STEP_DEPTH = SLICES * SLICE_DEPTH;
constexpr int CHUNK = 16; /* bytes in a copy */

/* A block's part of the product. */
struct share {
    int64_t batch, row, col;
    int split, first, end;
};

struct job {
    divisor splits, row_blocks, col_blocks, group_size;
    int split_depth;
    int sharing_slices;    /* a power of two: so many always lie in one group */
    bool constant_weights; /* no earlier kernel writes them */
    bool streams;          /* they are read once, and too large to keep in L2 */
    float *partial_sums;   /* splits x batches x m x n; null for one split */
    device_gemm g;

    DEVICE share locate(int rows, int cols) const {
        share s;
        uint32_t rest = blockIdx.x;
        s.split = splits.peel(rest);
        s.row = (int64_t)row_blocks.peel(rest) * rows;
        s.col = (int64_t)col_blocks.peel(rest) * cols;
        s.batch = rest;
        s.first = s.split * split_depth;
        s.end = min(s.first + split_depth, (int)g.p.k);
        return s;
    }

    /* For a block's sums of one column, from `row` down. Those outside y are left out. */
    template <int N>
    DEVICE void finish(const share &s, float (&sums)[N], int64_t row, int64_t col) const {
        const gemm_problem &p = g.p;
        if (col >= p.n || row >= p.m)
            return;
        int rows = (int)min(p.m - row, (int64_t)N);
        if (!partial_sums)
            return g.finish(sums, rows, s.batch, row, col);
        float *to = partial_sums + ((s.split * p.batches + s.batch) * p.m + row) * p.n + col;
        UNROLLED_FOR (i, N)
            if (i < rows)
                to[i * p.n] = sums[i];
    }
};

const char *refuse_job(const request *r);

/* The format of the weights, the copy of a, and what those cost. */
config prepare_job(const request *r);

/* Offers `base`, which has so many `tasks` unsplit, in as many splits as `most_blocks` allows. */
using split_cost = double(const machine *m, const gemm_problem *p, const config &c);
void offer_splits(const request *r, offers *to, const config &base, int64_t most_blocks,
                  split_cost cost);

/* Around a kernel with blocks of `rows` by `cols`: the copy of a, and adding up the splits. */
ops_status begin_job(const launch *l, int rows, int cols, job *j);
ops_status end_job(const launch *l, const job &j);

#endif
