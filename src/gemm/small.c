/* GEMM without packing, for a B so small or so narrow that its panels stay in cache as they lie. */
#include "core/parallel.h"
#include "gemm/cpu.h"

enum { FEW_ROWS = 64, TINY_FACTOR = 4096 /* elements */ };

/* Whether one call of the kernel can do a whole matrix. It is given f32 factors, so others must be
 * small enough to convert on the stack. */
static bool fits_one_call(const machine *m, const gemm_problem *p) {
    bool converts =
        p->epilogue.dtype[PRODUCT_X] != OPS_F32 || p->epilogue.dtype[PRODUCT_W] != OPS_F32;
    return p->m <= FEW_ROWS && p->k > 0 && p->k <= MAX_STRETCH && !(p->n & (m->lanes - 1)) &&
           (!converts || max64(p->m, p->n) <= TINY_FACTOR / round_up(p->k, 4)) &&
           has_contiguous_outputs(p, false) && epilogue_is_simple(&p->epilogue);
}

static bool fits(const request *r, bool swap) {
    gemm_view v = view_of(r->problem, NULL, 0, swap);
    view b = v.operand[PRODUCT_W];
    if (b.dtype != OPS_F32)
        return !swap && b.col == 1 && fits_one_call(r->machine, r->problem);
    return b.col == 1 && v.n * min64(v.k, MAX_STRETCH) * 4 <= r->machine->l2_bytes;
}

static const char *refuse(const request *r) {
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (r->constant_weights)
        return "packed weights are faster";
    if (!fits(r, false) && !(may_swap(r) && fits(r, true)))
        return "b must have contiguous rows and fit the cache, or be tiny if it is not f32";
    return NULL;
}

static void propose(const request *r, offers *to) {
    for (int swap = 0; swap <= may_swap(r); swap++) {
        product_shape shape = shape_of(r->problem, swap);
        config base = {.knob = {[KNOB_B_SOURCE] = B_IN_PLACE, [KNOB_SWAP] = swap}};
        if (!fits(r, swap))
            continue;
        if (view_of(r->problem, NULL, 0, swap).operand[PRODUCT_W].dtype != OPS_F32)
            base.knob[KNOB_B_SOURCE] = B_PACK_NOW; /* unless it is run whole */
        product_propose(r, to, &shape, &base);
    }
}

static view as_f32(const machine *m, view factor, int64_t rows, int64_t cols, float *room) {
    if (factor.dtype == OPS_F32)
        return factor;
    SIMD_PICK(copy_kernels, m)->copy(float_view(room, cols), factor, rows, cols);
    return float_view(room, cols);
}

/* A tiny product takes about as long as the general loops' bookkeeping, so where one call of the
 * kernel does a whole matrix, it is called directly. */
static void run_whole_matrix(const void *state, int64_t batch, void *slot) {
    (void)slot;
    const launch *l = state;
    const gemm_problem *p = l->problem;
    gemm_view v = view_of(p, l->data, batch, false);
    _Alignas(CACHE_LINE) float room[2][TINY_FACTOR];
    view a = as_f32(l->machine, v.operand[PRODUCT_X], v.m, v.k, room[0]);
    view b = as_f32(l->machine, v.operand[PRODUCT_W], v.k, v.n, room[1]);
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
    bool copies_f32 = copies_a(knob) && p->epilogue.dtype[PRODUCT_X] == OPS_F32;
    if (l->config->tasks > p->batches || knob[KNOB_SWAP] || copies_f32 || p->k > knob[KNOB_DEPTH] ||
        !fits_one_call(l->machine, p))
        return run_blocks(l);
    if (p->batches == 1)
        run_whole_matrix(l, 0, NULL);
    else
        parallel_run(l, p->batches, run_whole_matrix, l);
    return OPS_OK;
}

const solver gemm_small = {"gemm.small", refuse, propose, run_small};
