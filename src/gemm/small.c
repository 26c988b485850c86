/* GEMM without packing, for a B so small or so narrow that its panels stay in cache as they lie. */
#include "core/parallel.h"
#include "gemm/cpu.h"

static bool fits(const request *r, bool swap) {
    gemm_view v = view_of(r->problem, NULL, 0, swap);
    view b = v.operand[PRODUCT_W];
    return b.dtype == OPS_F32 && b.col == 1 &&
           v.n * min64(v.k, MAX_STRETCH) * 4 <= r->machine->l2_bytes;
}

static const char *refuse(const request *r) {
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (r->constant_weights)
        return "packed weights are faster";
    if (!fits(r, false) && !(may_swap(r) && fits(r, true)))
        return "b must have contiguous rows of f32 and fit the cache";
    return NULL;
}

static void propose(const request *r, offers *to) {
    for (int swap = 0; swap <= may_swap(r); swap++) {
        product_shape shape = shape_of(r->problem, swap);
        if (fits(r, swap))
            product_propose(r, to, &shape,
                            &(config){.knob = {[KNOB_B_SOURCE] = B_IN_PLACE, [KNOB_SWAP] = swap}});
    }
}

enum { FEW_ROWS = 64 };

/* A tiny product takes about as long as the general loops' bookkeeping, so where one call of the
 * kernel does a whole matrix, it is called directly. */
static void run_whole_matrix(const void *state, int64_t batch, void *slot) {
    (void)slot;
    const launch *l = state;
    const gemm_problem *p = l->problem;
    gemm_view v = view_of(p, l->data, batch, false);
    view a = v.operand[PRODUCT_X], b = v.operand[PRODUCT_W];
    int64_t a_at[FEW_ROWS], y_at[FEW_ROWS], residual_at[FEW_ROWS];
    for (int64_t i = 0; i < v.m; i++)
        a_at[i] = i * a.row;
    output_block out;
    out.y.at = y_at, out.residual.at = residual_at;
    aim_output(&out, l, &v, (range){0, v.m}, (range){0, v.n});
    int vectors = (int)l->config->knob[KNOB_VECTORS];
    SIMD_PICK(tile_kernels, l->machine)
        ->multiply(&(tile_block){v.m,
                                 v.n,
                                 {a.data, a_at, a.col},
                                 b.data,
                                 b.row,
                                 (int64_t)vectors * l->machine->lanes,
                                 vectors,
                                 1,
                                 &(run){0, 0, v.k},
                                 .out = &out});
}

static ops_status run_small(const launch *l) {
    const gemm_problem *p = l->problem;
    const int64_t *knob = l->config->knob;
    if (l->config->tasks > p->batches || knob[KNOB_SWAP] || knob[KNOB_A_SOURCE] != A_IN_PLACE ||
        p->m > FEW_ROWS || p->k == 0 || p->k > knob[KNOB_DEPTH] || p->n & (l->machine->lanes - 1) ||
        !has_contiguous_outputs(p, false) || !epilogue_is_simple(&p->epilogue))
        return run_blocks(l);
    if (p->batches == 1)
        run_whole_matrix(l, 0, NULL);
    else
        parallel_run(l, p->batches, run_whole_matrix, l);
    return OPS_OK;
}

const solver gemm_small = {"gemm.small", refuse, propose, run_small};
