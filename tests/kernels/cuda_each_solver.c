/* Each CUDA solver of GEMM and convolution alone, on cases small enough for compute-sanitizer.
 * tests/sanitize-cuda runs every test here in a process of its own. */
#include "tests/gpu.h"

#include <string.h>

enum { MOST_CONFIGURATIONS = 256 };

typedef struct configurations {
    const char *solver;
    ops_choice list[MOST_CONFIGURATIONS];
    int count;
} configurations;

static void collect(void *state, const ops_choice *choice, const char *refusal) {
    configurations *own = state;
    if (!refusal && !strcmp(choice->solver, own->solver) && own->count < MOST_CONFIGURATIONS)
        own->list[own->count++] = *choice;
}

static void check_solver(const char *solver, const char *line) {
    static configurations own;
    if (strstr(solver, "wgmma") && strcmp(ops_context_isa(context), "sm_90") != 0)
        skip();
    workload w;
    own.solver = solver, own.count = 0;
    make_workload(&w, "%s", line);
    MUST(succeeded(context,
                   ops_list_solvers(context, ops_case_args(w.live.call), false, collect, &own)));
    MUST(own.count > 0 || FAILED("%s does not take %s", solver, line));
    for (const ops_choice *choice = own.list; choice < own.list + own.count; choice++) {
        ops_judge_options options = ops_judge_defaults();
        options.numerics = choice->numerics;
        options.samples = 500;
        ops_verdict verdict;
        MUST(succeeded(context, ops_set_solver(context, choice->configuration)) &&
             workload_reset(&w) && succeeded(context, workload_run(&w)) &&
             workload_judge(&w, &options, &verdict));
        MUST(verdict.passed || FAILED("%s is wrong for %s", choice->configuration, line));
    }
    ops_set_solver(context, NULL);
    workload_destroy(&w);
}

#define SOLVER_TEST(name, solver, line)                                                            \
    GPU_TEST(name) {                                                                               \
        check_solver(solver, line);                                                                \
    }

#define REQUANTIZED " scale=1 bias=1 output=u8 y_scale=1 y_zero_point=1"

SOLVER_TEST(wgmma_tiles, "gemm.wgmma", "gemm m=200 n=200 k=72 tb=1 bias=1 act=relu dtype=f16")
SOLVER_TEST(wgmma_teams, "gemm.wgmma", "gemm m=17000 n=8 k=8 tb=1 residual=1 dtype=bf16")
SOLVER_TEST(wgmma_held_fragments, "gemm.wgmma", "gemm m=72 n=136 k=8 batch=134 tb=1 dtype=f16")
SOLVER_TEST(wgmma_splits_and_copies, "gemm.wgmma", "gemm m=9 n=21 k=1029 beta=2 dtype=f16")
SOLVER_TEST(wgmma_across_the_depth, "gemm.wgmma", "gemm m=72 n=72 k=264 ta=1 act=gelu dtype=bf16")
SOLVER_TEST(wgmma_tf32, "gemm.wgmma", "gemm m=72 n=72 k=136 bias=1 math=tf32")
SOLVER_TEST(wgmma_int8, "gemm.wgmma",
            "gemm m=70 n=80 k=528 tb=1 dtype=u8 a_zero_point=1 b_zero_point=1" REQUANTIZED)
SOLVER_TEST(wgmma_fp8, "gemm.wgmma", "gemm m=70 n=72 k=144 tb=1 dtype=e4m3 a_scale=row scale=1")
SOLVER_TEST(mma_f16, "gemm.mma", "gemm m=70 n=67 k=264 bias=1 dtype=f16")
SOLVER_TEST(mma_tf32, "gemm.mma", "gemm m=70 n=72 k=72 tb=1 residual=1 math=tf32")
SOLVER_TEST(mma_int8, "gemm.mma", "gemm m=70 n=80 k=141 dtype=s8" REQUANTIZED)
SOLVER_TEST(fma_by_columns, "gemm.fma", "gemm m=70 n=72 k=136")
SOLVER_TEST(fma_by_words, "gemm.fma", "gemm m=70 n=67 k=71 tb=1 beta=1")
SOLVER_TEST(few_rows_along, "gemm.few_rows", "gemm m=3 n=37 k=1032 tb=1 dtype=bf16")
SOLVER_TEST(few_rows_in_bands, "gemm.few_rows", "gemm m=11 n=37 k=1032 tb=1")
SOLVER_TEST(few_rows_across, "gemm.few_rows", "gemm m=1 n=136 k=1032")
SOLVER_TEST(direct_fp8, "gemm.cuda_direct",
            "gemm m=9 n=21 k=37 dtype=e4m3 a_scale=1 scale=1 y_scale=1 output=e4m3")
SOLVER_TEST(conv_wgmma, "conv.wgmma", "conv n=2 c=16 k=72 in=7x9 kernel=3 pad=1 bias=1 dtype=f16")
SOLVER_TEST(conv_wgmma_3d, "conv.wgmma",
            "conv c=8 k=8 in=3x4x5 kernel=2 stride=2 transposed=1 layout=nchw dtype=bf16")
SOLVER_TEST(
    conv_wgmma_int8, "conv.wgmma",
    "conv c=16 k=16 in=5x6 kernel=3 pad=1 dtype=u8 x_zero_point=1 w_zero_point=1 output=s32")
SOLVER_TEST(conv_mma, "conv.mma", "conv n=2 c=19 k=72 in=7x9 kernel=3 pad=1 dtype=bf16")
SOLVER_TEST(conv_fma, "conv.fma", "conv n=2 c=20 k=72 in=7x9 kernel=3 pad=1 residual=1")
SOLVER_TEST(conv_first_layer, "conv.first_layer",
            "conv c=3 k=64 in=37x41 kernel=7 stride=2 pad=3 dtype=f16")
SOLVER_TEST(
    conv_first_layer_int8, "conv.first_layer",
    "conv c=3 k=16 in=21x37 kernel=3 stride=2 pad=1 dtype=u8 x_scale=1 x_zero_point=1" REQUANTIZED)
SOLVER_TEST(conv_few_channels, "conv.few_channels",
            "conv n=2 c=24 k=40 in=19x21 kernel=3 stride=2 pad=1 residual=1 dtype=f16")
SOLVER_TEST(conv_few_channels_gathered, "conv.few_channels",
            "conv n=300 c=3 k=8 in=23x23 kernel=2 act=silu dtype=bf16")
SOLVER_TEST(conv_few_channels_in_groups, "conv.few_channels",
            "conv dir=bwd_data n=2 c=40 k=40 groups=10 in=9x9 kernel=3 pad=1 dtype=f16")
SOLVER_TEST(conv_depthwise, "conv.cuda_depthwise",
            "conv n=2 c=24 k=24 groups=24 in=9x11 kernel=3 pad=1 dtype=f16")
SOLVER_TEST(conv_depthwise_7x7, "conv.cuda_depthwise",
            "conv c=16 k=16 groups=16 in=9x11 kernel=7 pad=3 residual=1 dtype=f16")
SOLVER_TEST(conv_grouped, "conv.cuda_grouped",
            "conv n=2 c=32 k=32 groups=8 in=9x9 kernel=3 pad=1 dtype=f16")
SOLVER_TEST(conv_planes, "conv.cuda_planes",
            "conv n=2 c=6 k=6 groups=6 in=9x11 kernel=3 pad=1 layout=nchw")
SOLVER_TEST(conv_narrow, "conv.cuda_narrow", "conv n=2 c=6 k=9 groups=3 in=7x9 kernel=3 pad=1")
SOLVER_TEST(conv_depthwise_int8, "conv.cuda_depthwise_int8",
            "conv n=2 c=24 k=24 groups=24 in=7x9 kernel=3 pad=1 dtype=u8 x_scale=1 "
            "x_zero_point=1" REQUANTIZED)
SOLVER_TEST(conv_direct, "conv.cuda_direct",
            "conv c=6 k=9 groups=3 in=7x9 kernel=3 pad=1 dtype=s8 x_zero_point=1 output=s32")
SOLVER_TEST(conv_few_filters, "conv.few_filters",
            "conv dir=bwd_data c=3 k=16 in=20x38 kernel=7 stride=2 pad=3 dtype=f16")
SOLVER_TEST(conv_phases_without_taps, "conv.wgmma",
            "conv dir=bwd_data c=16 k=16 in=7x6 kernel=1 stride=2 dtype=f16")
SOLVER_TEST(conv_phases, "conv.wgmma",
            "conv dir=bwd_data n=3 c=72 k=16 in=9x11 kernel=3 stride=2 pad=1 dtype=f16")
SOLVER_TEST(weights_patches, "conv.weights_patches",
            "conv dir=bwd_weights c=3 k=16 in=20x38 kernel=7 stride=2 pad=3 dtype=f16")
SOLVER_TEST(weights_wgmma, "conv.weights_wgmma",
            "conv dir=bwd_weights n=3 c=64 k=64 in=9x9 kernel=3 pad=1 bias=1 dtype=f16")
SOLVER_TEST(weights_wgmma_tf32, "conv.weights_wgmma",
            "conv dir=bwd_weights n=3 c=40 k=72 in=9x9 kernel=3 pad=1 math=tf32")
SOLVER_TEST(weights_depthwise, "conv.weights_depthwise",
            "conv dir=bwd_weights n=3 c=24 k=24 groups=24 in=11x16 kernel=3 pad=1 dtype=f16")
SOLVER_TEST(weights_narrow, "conv.weights_narrow",
            "conv dir=bwd_weights n=2 c=16 k=16 groups=16 in=9x9 kernel=3 pad=1 dtype=f16")
SOLVER_TEST(weights_mma, "conv.weights_mma",
            "conv dir=bwd_weights n=2 c=24 k=20 in=9x9 kernel=3 dtype=bf16")
SOLVER_TEST(weights_fma, "conv.weights_fma",
            "conv dir=bwd_weights n=2 c=9 k=20 in=9x9 kernel=3 bias=1")
SOLVER_TEST(narrow_mma, "gemm.narrow_mma",
            "gemm m=9 n=130 k=1056 tb=1 dtype=bf16 weights=u4 group_size=32 b_zero_point=1")
SOLVER_TEST(narrow_wgmma, "gemm.narrow_wgmma",
            "gemm m=70 n=130 k=1152 tb=1 dtype=f16 weights=u4 group_size=32 b_zero_point=1")
SOLVER_TEST(narrow_fma, "gemm.narrow_fma", "gemm m=2 n=35 k=300 tb=1 weights=s8 group_size=48")
SOLVER_TEST(dequantized_wgmma, "gemm.dequantized_wgmma",
            "gemm m=20 n=40 k=64 tb=1 dtype=f16 weights=s4 group_size=32")
SOLVER_TEST(dequantized_mma, "gemm.dequantized_mma",
            "gemm m=20 n=40 k=64 dtype=bf16 weights=s8 scale=1")
SOLVER_TEST(dequantized_fma, "gemm.dequantized_fma",
            "gemm m=20 n=40 k=64 weights=u8 group_size=32 b_zero_point=1")
