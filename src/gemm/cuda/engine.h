/* A GPU solver of GEMM or convolution is a lowering, which turns the problem into gpu_products, and
 * an engine, which runs those. Between them lie the choices that all pairs share: aligned copies of
 * the factors, and splitting the sum. */
#ifndef OPS_GEMM_CUDA_ENGINE_H
#define OPS_GEMM_CUDA_ENGINE_H

#include "gemm/cuda/product.h"

/* The knobs of every such solver. */
enum { KNOB_ROWS, KNOB_COLS, KNOB_SPLITS, KNOB_COPIES, KNOB_TEAMS, KNOB_SHARED, KNOB_LEAN };

/* Bits of KNOB_COPIES. */
enum { COPIES_X = 1 << PRODUCT_X, COPIES_W = 1 << PRODUCT_W };

typedef struct gpu_lowering {
    /* Optional: the number of products, if that is not 1. They differ only in their windows. */
    int64_t (*parts)(const void *problem);
    /* Describes one, without pointers. With `packed`, w is in `layout`. */
    void (*lower)(const void *problem, bool packed, int64_t part, gpu_product *p);
    const weight_layout *layout; /* has aligned rows */
} gpu_lowering;

/* What an engine proposes to. */
typedef struct tilings tilings;

/* Proposes a tiling of `tiles` blocks of work with `steps` steps each, whole and split. */
typedef double (*tiling_cost)(const machine *m, const gpu_product *p, const int64_t *knob);
void offer_tiling(tilings *to, const int64_t *knob, int64_t tiles, int64_t steps, tiling_cost cost);

typedef struct gpu_engine {
    /* Looks only at what aligned copies would not change. */
    const char *(*refuse)(const request *r, const gpu_product *p);
    /* Whether it reads this factor at full speed. */
    bool (*reads)(const gpu_product *p, int operand);
    bool gathers;      /* it reads any other factor too, slowly */
    bool tensor_cores; /* which round f32 factors and FP8 sums */
    void (*propose)(const machine *m, const gpu_product *p, tilings *to);
    ops_status (*run)(const launch *l, const gpu_product *p);
    bool subtracts_zero_points; /* or else needs the sums of zero_points.h */
    bool takes_turns;           /* it honours a product_turn */
} gpu_engine;

extern const gpu_engine wgmma_engine, mma_engine, fma_engine, few_rows_engine, direct_engine;

/* For an engine that never wants a copy. */
bool reads_any_strides(const gpu_product *p, int operand);

const char *refuse_lowered(const gpu_lowering *lowering, const gpu_engine *engine,
                           const request *r);
void propose_lowered(const gpu_lowering *lowering, const gpu_engine *engine, const request *r,
                     offers *to);
ops_status run_lowered(const gpu_lowering *lowering, const gpu_engine *engine, const launch *l);

/* Gives a product the launch's tensors. */
void bind_product(gpu_product *p, const launch *l);

/* The refusal of an engine on tensor cores. */
const char *refuse_true_f32(const request *r, const gpu_product *p);

#define LOWERED_SOLVER(variable, name, lowering, engine)                                           \
    static const char *refuse_##variable(const request *r) {                                       \
        return refuse_lowered(&(lowering), &(engine), r);                                          \
    }                                                                                              \
    static void propose_##variable(const request *r, offers *to) {                                 \
        propose_lowered(&(lowering), &(engine), r, to);                                            \
    }                                                                                              \
    static ops_status run_##variable(const launch *l) {                                            \
        return run_lowered(&(lowering), &(engine), l);                                             \
    }                                                                                              \
    static const solver variable = {name, refuse_##variable, propose_##variable, run_##variable}

/* For a weight_layout that is one aligning copy: a read and a write at about 2.5 TB/s. */
#define COPY_SECONDS_PER_BYTE 0.8e-12

#endif
