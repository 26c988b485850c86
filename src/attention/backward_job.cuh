/* What the CUDA solvers of backward attention share.
 *
 * No two blocks add to one element. So after each query's lse and delta are gathered, there are two
 * passes, which both form p and ds. In one, a block owns some keys and streams the group's rows
 * past them, for dk and dv. In the other it owns rows and streams the keys, for dq. Where a pass
 * has too few blocks, what streams is split into stretches, whose partial sums a further kernel
 * adds. */
#ifndef OPS_ATTENTION_BACKWARD_JOB_CUH
#define OPS_ATTENTION_BACKWARD_JOB_CUH

#include "attention/fragments.cuh"

extern "C" {
#include "attention/backward.h"

extern const solver attention_backward_cuda_wgmma, attention_backward_cuda_mma,
    attention_backward_cuda_general;
}

/* What a pass's blocks own. A configuration's knob of that number is the pass's stretches. */
enum side { QUERY_SIDE, KEY_SIDE, SIDES };

/* Each group's statistics are padded to a multiple of this, with rows whose weights are 0. */
constexpr int STATISTICS_ROWS = 128;

HOST_DEVICE int64_t rows_on(const attention_problem &p, side s) {
    return s == KEY_SIDE ? p.kv_seq : p.group_rows;
}

/* A side's two inputs: q and dy, or k and v. */
DEVICE constexpr int pair_operand(side s, int which) {
    return s == KEY_SIDE ? ATTENTION_K + which : which ? ATTENTION_DY : ATTENTION_Q;
}

/* Of a row of partial sums: dq's columns, or dk's and then dv's. */
HOST_DEVICE int64_t partial_width(const attention_problem &p, side s) {
    return p.dim + (s == KEY_SIDE ? p.v_dim : 0);
}

/* Where a block works. */
struct block_place {
    int64_t group, first; /* the first row or key that it owns */
    int split;
};

/* One pass. Its `splits` and `sums` are the stretches and their partial sums. */
struct backward_job : attention_job {
    side own;
    int64_t groups, padded_rows;
    /* The lse of a query that sees no key is +infinity here. */
    float *lse, *delta;
    uint32_t bundle; /* the groups whose tiles start in order of their length */

    DEVICE query row_at(side s, int64_t group, int64_t row) const {
        if (s == QUERY_SIDE)
            return query_at(group, row);
        int64_t kv_head = kv_heads.peel(group);
        return {group, kv_head, row};
    }

    /* Under a causal mask the first keys and the last rows take longest. */
    DEVICE block_place place_of(uint32_t block, int tile_rows) const {
        uint32_t tiles = (uint32_t)((rows_on(p, own) + tile_rows - 1) / tile_rows);
        uint32_t split = block % splits, each = bundle;
        uint32_t first_group = block / splits / (tiles * each) * each;
        uint32_t within = block / splits - first_group * tiles;
        each = min(each, (uint32_t)groups - first_group);
        uint32_t tile = own == KEY_SIDE ? within / each : tiles - 1 - within / each;
        uint32_t group = first_group + within % each;
        __builtin_assume(group <= INT32_MAX);
        return {group, (int64_t)tile * tile_rows, (int)split};
    }

    /* The keys or rows that meet a block's own, from a multiple of UNIT on. */
    template <int UNIT>
    DEVICE range streamed(const block_place &at, int tile_rows, int64_t length) const {
        if (own == QUERY_SIDE) {
            int64_t last = group_heads.quotient(min(at.first + tile_rows, p.group_rows) - 1);
            return stretch<UNIT>(visible_keys(&p, length, last), at.split);
        }
        int64_t first = first_row_seeing(&p, length, at.first);
        first = first < p.group_rows ? first / UNIT * UNIT : first;
        range rows = stretch<UNIT>(p.group_rows - first, at.split);
        return {first + rows.first, rows.count};
    }

    DEVICE int64_t width_of(int operand) const {
        return operand == ATTENTION_DV ? p.v_dim : p.dim;
    }
    DEVICE float factor_of(int gradient) const {
        return gradient == ATTENTION_DQ || gradient == ATTENTION_DK ? p.scale : 1;
    }
    DEVICE float *partial_row(int gradient, int64_t group, int64_t row, int split) const {
        return sums + ((group * rows_on(p, own) + row) * splits + split) * partial_width(p, own) +
               (gradient == ATTENTION_DV ? p.dim : 0);
    }
    DEVICE void store_gradient(int gradient, query q, int64_t column, float sum) const {
        const head_layout &layout = p.layout[gradient];
        int64_t at = offset(gradient, q) + column * layout.col;
        float old = p.accumulate ? load_float(layout.dtype, data[gradient], at) : 0;
        store_float(layout.dtype, data[gradient], at, fmaf(sum, factor_of(gradient), old));
    }
};

/* How a kernel takes one pass. */
struct pass_model {
    int own_rows, streamed_rows; /* of a block, and of one of its steps */
    int column_blocks;           /* blocks that own the same rows */
    int resident;                /* blocks on one processor */
    double step_cycles;          /* on a full processor */
};

struct backward_method {
    pass_model (*model)(const attention_problem *p, side own);
    /* Launches a pass with so many blocks. */
    ops_status (*launch_pass)(const launch *l, const backward_job &job, int64_t blocks);
    bool tensor_cores;
};

void propose_backward(const request *r, offers *to, const backward_method &method);
ops_status run_backward(const launch *l, const backward_method &method);

/* Without a mask, the tensor-core kernels get lse as an exponent of two. */
HOST_DEVICE float tensor_lse_unit(const attention_problem &p) {
    return has_operand(&p, ATTENTION_MASK) ? 1 : LOG2_E;
}

/* For a score less its lse: at most 0, but an infinity turns into NaN. */
DEVICE float capped_gap(float gap) {
    return gap > 0 ? gap * 0 : gap;
}

ops_status launch_mask_gradient(const launch *l, const backward_job &job);

#endif
