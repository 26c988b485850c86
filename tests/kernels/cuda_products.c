/* GEMM and convolution in the types, and at the tile edges, that only a GPU has. */
#include "tests/gpu.h"

#include <math.h>
#include <string.h>

static const char *const types[] = {"dtype=f16", "dtype=bf16", "math=tf32", "dtype=f32"};
enum { TYPES = LENGTH(types) };

static void assert_ran_on_hopper(const char *solver) {
    assert_int_equal(solver_has_run(solver), !strcmp(ops_context_isa(context), "sm_90"));
}

GPU_TEST(gemm_tile_edges_are_right) {
    static const int sizes[] = {1, 8, 17, 64, 65, 136, 200, 264};
    for (int i = 0; i < LENGTH(sizes); i++)
        for (int j = 0; j < LENGTH(sizes); j += 1 + i % 2)
            check_case("gemm m=%d n=%d k=%d tb=1 bias=1 act=relu %s", sizes[i], sizes[j],
                       8 * random_between(1, 9), types[(i + j) % TYPES]);
    assert_true(solver_has_run("gemm.mma") && solver_has_run("gemm.fma"));
    assert_ran_on_hopper("gemm.wgmma");
}

GPU_TEST(gemm_transposes_are_right) {
    for (int flags = 0; flags < 4 * TYPES; flags++) {
        check_case("gemm m=200 n=264 k=72 ta=%d tb=%d %s", flags & 1, flags >> 1 & 1,
                   types[flags / 4]);
        check_exact_case("gemm m=67 n=69 k=71 ta=%d tb=%d packed=%d %s", flags & 1, flags >> 1 & 1,
                         random_between(0, 1), types[flags / 4]);
    }
}

GPU_TEST(gemm_blocks_take_many_tiles) {
    check_case("gemm m=52000 n=8 k=136 tb=1 bias=1 dtype=f16");
    check_case("gemm m=200 n=264 k=8 batch=70 tb=1 bias=1 dtype=bf16");
    check_case("gemm m=136 n=4400 k=8 bias=1 dtype=f16");
}

GPU_TEST(gemm_deep_sums_are_right) {
    for (int i = 0; i < TYPES; i++) {
        check_case("gemm m=70 n=66 k=1096 tb=1 beta=2 bias=1 act=relu %s", types[i]);
        check_case("gemm m=9 n=21 k=4099 batch=2 residual=1 %s", types[i]);
    }
}

GPU_TEST(gemm_of_few_rows_is_right) {
    for (int i = 0; i < TYPES; i++)
        for (int m = 1; m <= 4; m += 1 + i % 2) {
            check_case("gemm m=%d n=37 k=2056 tb=1 bias=1 act=gelu %s", m, types[i]);
            check_case("gemm m=%d n=136 k=1029 batch=2 residual=1 %s", m, types[i]);
            check_exact_case("gemm m=%d n=9 k=21 packed=1 %s", m, types[i]);
        }
    assert_true(solver_has_run("gemm.few_rows"));
}

GPU_TEST(gemm_of_few_columns_is_right) {
    for (int i = 0; i < TYPES; i++)
        for (int n = 1; n <= 4; n += 1 + i % 2) {
            check_case("gemm m=37 n=%d k=2056 tb=1 bias=1 act=gelu %s", n, types[i]);
            check_case("gemm m=136 n=%d k=1029 ta=1 batch=2 residual=1 scale=1 %s", n, types[i]);
            check_exact_case("gemm m=9 n=%d k=21 packed=1 beta=1 %s", n, types[i]);
        }
}

GPU_TEST(f32_gemm_takes_bands_of_rows) {
    for (int few = 5; few <= 32; few += 9) {
        check_case("gemm m=%d n=37 k=2058 tb=1 a.strides=2060x1 packed=1 bias=1 act=gelu", few);
        check_case("gemm m=%d n=136 k=1029 batch=2 residual=1", few);
        check_exact_case("gemm m=70 n=%d k=520 beta=1 bias=1", few);
    }
}

GPU_TEST(pointwise_conv_with_channels_first_is_right) {
    static const char *const layers[] = {
        "c=72 k=40 in=16x13",
        "c=24 k=136 in=200 bias=1 act=relu packed=1",
        "c=19 k=21 in=4x6x10 scale=1 bias=1 residual=1 act=silu",
        "c=1096 k=16 in=16x12 beta=1 y.dtype=f32",
        "c=1096 k=136 in=16x12 bias=1",
        "c=8 k=8 in=16x13 x.strides=4000x216x13x1 y.strides=-2000x209x13x1",
        "c=16 k=24 in=16x13 residual=1 residual.strides=4992x1x24x384",
        "c=16 k=24 in=16x13 transposed=1"};
    for (int i = 0; i < LENGTH(layers); i++)
        for (int type = 0; type < TYPES; type++)
            check_case("conv n=3 kernel=1 layout=nchw %s %s", layers[i], types[type]);
}

GPU_TEST(gemm_layouts_are_right) {
    static const char *const layouts[] = {
        "n=72 a.offset=1 b.offset=3 y.offset=1 bias=1 bias.offset=1",
        "n=67 y.strides=72x1",
        "n=72 y.strides=80x1 a.strides=48x1",
        "n=72 y.strides=1x72 bias=1",
        "n=72 a.strides=-40x1 b.strides=-72x1 y.strides=-72x1",
        "n=72 a.strides=0x1 b.strides=1x0",
        "n=72 batch=2x3 a.shape=2x1x70x40 b.shape=3x40x72 bias.shape=3x1x72",
        "n=69 batch=2x3 b.shape=2x1x40x69 packed=1"};
    for (int i = 0; i < LENGTH(layouts); i++)
        for (int type = 0; type < TYPES; type++)
            check_case("gemm m=70 k=40 %s %s", layouts[i], types[type]);
}

GPU_TEST(gemm_epilogues_are_right) {
    static const char *const epilogues[] = {
        "alpha=1.5 bias=1 act=clamp",
        "act=leaky_relu",
        "act=sigmoid",
        "act=tanh",
        "act=silu scale=1",
        "act=hard_swish",
        "act=gelu bias=1",
        "act=gelu_tanh bias=1",
        "beta=-2 scale=1 bias=1 residual=1 act=relu",
        "residual=1 residual.inplace=1 act=relu",
        "residual=1 bias=1 act=gelu",
        "bias=1 bias.dtype=f32 act=clamp clamp_min=-0.3 clamp_max=0.7",
        "bias=1 bias.strides=3 y.dtype=f32 act=relu",
        "residual=1 residual_mode=add_after act=relu",
        "residual=1 residual_mode=mul_after act=silu",
        "bias.shape=70x1 scale.shape=() residual.shape=72",
        "bias=1 bias.dtype=f32 y.dtype=f32 beta=1 act=gelu_tanh",
        "residual=1 residual.dtype=f16 y.dtype=bf16",
        "alpha=0 bias=1 beta=2"};
    for (int i = 0; i < LENGTH(epilogues); i++)
        for (int type = i % 2; type < TYPES; type += 2)
            check_case("gemm m=70 n=72 k=%d tb=1 %s %s", type < 2 ? 264 : 24, epilogues[i],
                       types[type]);
}

GPU_TEST(conv_windows_are_right) {
    static const char *const windows[] = {"in=9x11 kernel=3 pad=1",
                                          "in=13x12 kernel=3 stride=2 pad=1",
                                          "in=14x13 kernel=1 stride=2",
                                          "in=9x8 kernel=1",
                                          "in=11x9 kernel=2x3 dilation=3x2 pad=0x4 pad_after=2x1",
                                          "in=9x10 kernel=2 pad=-1x3 stride=1x3",
                                          "in=70 kernel=5 pad=2",
                                          "in=300 kernel=2 dilation=260",
                                          "in=40 kernel=2 stride=9",
                                          "in=4x5x6 kernel=3x2x2 stride=1x2x1 pad=1"};
    for (int i = 0; i < LENGTH(windows); i++)
        for (int type = i % 2; type < TYPES; type += 2)
            check_case("conv n=2 c=%d k=72 %s bias=1 act=relu packed=%d %s", type < 2 ? 72 : 20,
                       windows[i], random_between(0, 1), types[type]);
    assert_true(solver_has_run("conv.mma") && solver_has_run("conv.fma"));
    assert_ran_on_hopper("conv.wgmma");
}

GPU_TEST(conv_layouts_are_right) {
    static const char *const layouts[] = {
        "c=19 k=21 kernel=3 pad=1",
        "c=16 k=24 kernel=3 pad=1 layout=nchw residual=1",
        "c=16 k=24 kernel=1 layout=nchw",
        "c=128 k=48 kernel=2 groups=2 scale=1 bias=1",
        "c=36 k=30 kernel=3 groups=3 bias=1 beta=1",
        "c=16 k=24 kernel=3 x.offset=1 w.offset=1 y.offset=1",
        "c=16 k=64 kernel=3 pad=1 residual=1 act=relu reproducible=1",
        "c=16 k=24 kernel=3 alpha=0 bias=1"};
    for (int i = 0; i < LENGTH(layouts); i++)
        for (int type = 0; type < TYPES; type++)
            check_case("conv n=2 in=7x9 %s packed=%d %s", layouts[i], (i + type) % 2, types[type]);
}

GPU_TEST(conv_transposed_is_right) {
    static const char *const windows[] = {"in=5x6 kernel=3 pad=1",
                                          "in=5x6 kernel=4 stride=2 pad=1",
                                          "in=5x6 kernel=2 stride=2 layout=nchw",
                                          "in=5x6 kernel=3 stride=2 pad=1 output_pad=1 residual=1",
                                          "in=9 kernel=2 stride=3 groups=2",
                                          "in=9 kernel=2 stride=3 pad=2 layout=nchw",
                                          "in=9 kernel=5 stride=4 dilation=2 pad=3",
                                          "in=2x3x4 kernel=3 stride=2x1x3"};
    for (int i = 0; i < LENGTH(windows); i++)
        for (int type = i % 2; type < TYPES; type += 2)
            check_case("conv n=2 c=16 k=24 transposed=1 bias=1 %s packed=%d %s", windows[i],
                       random_between(0, 1), types[type]);
}

GPU_TEST(conv_first_layers_are_right) {
    static const char *const layers[] = {
        "c=3 k=64 in=37x41 kernel=7 stride=2 pad=3",
        "c=3 k=64 in=40x48 kernel=7 stride=2 pad=3",
        "c=3 k=16 in=21x37 kernel=3 stride=2 x.strides=2688x1x128x3",
        "c=4 k=8 in=20x34 kernel=3 pad=1x5",
        "c=3 k=72 in=19x20 kernel=3 pad=1 residual=1",
        "c=3 k=10 in=50x70 kernel=11 stride=4 pad=2 layout=nchw",
        "c=1 k=16 in=18x17 kernel=5x2 pad=6x0",
        "c=4 k=16 in=90 kernel=16 stride=3",
        "c=2 k=8 in=280x288 kernel=2"};
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv n=2 %s bias=1 act=relu %s", layers[i], types[i % 2]);
    assert_true(solver_has_run("conv.first_layer"));
}

GPU_TEST(conv_of_few_channels_is_right) {
    static const char *const layers[] = {
        "n=2 c=16 k=16 in=37x41 kernel=3 pad=1 residual=1 residual_mode=add_after act=silu",
        "n=2 c=24 k=40 in=33x70 kernel=3 stride=2 pad=1 bias=1 act=silu",
        "n=40 c=8 k=80 in=5x4 kernel=2x3 dilation=2x1 pad=1x2 scale=1 beta=2",
        "n=3 c=48 k=136 in=17x19 kernel=1 residual=1 residual.strides=58140x1x3040x160",
        "n=1 c=20 k=8 in=700 kernel=5 stride=3 pad=-2 x.strides=16800x1x24",
        "n=2 c=19 k=24 in=14x13 kernel=3x2 stride=1x4 pad=3 x.strides=4000x200x-14x1",
        "n=2 c=32 k=16 in=9x10 kernel=4 stride=2 pad=1 transposed=1 bias=1 act=relu",
        "n=2 c=72 k=72 groups=9 in=9x10 kernel=3 stride=2 transposed=1 residual=1",
        "n=600 c=8 k=8 in=24x24 kernel=1x2"};
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv %s packed=%d %s", layers[i], i / 2 % 2, types[i % 2]);
    assert_true(solver_has_run("conv.few_channels"));
}

/* A zero weight that pads a filter must not meet a pixel beside the window. */
GPU_TEST(conv_keeps_nan_within_its_windows) {
    static const char *const layers[] = {"c=3 k=8 stride=2", "c=12 k=8", "c=8 k=8",
                                         "c=80 k=16 groups=2"};
    for (int i = 0; i < LENGTH(layers); i++) {
        workload w;
        make_workload(&w, "conv in=12x16 kernel=3 pad=1 %s dtype=f16", layers[i]);
        const ops_tensor *x = tensor_named(&w.before, "x");
        set_element(x, 4 * 16 + 4, NAN);
        set_element(x, ops_tensor_elements(x) / 2 + 4, NAN);
        set_element(x, 9 * 16 + 12, INFINITY);
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

GPU_TEST(gemm_residuals_are_right_in_every_tile) {
    check_case("gemm m=264 n=264 k=72 tb=1 bias=1 residual=1 act=relu dtype=f16");
    check_case("gemm m=136 n=136 k=8 batch=70 tb=1 residual=1 residual.inplace=1 dtype=bf16");
}

GPU_TEST(gemm_gates_are_right_in_every_tile) {
    static const char *const gates[] = {"act=silu", "bias=1 act=gelu_tanh",
                                        "bias=1 act=silu residual=1 residual_mode=add_after",
                                        "act=silu residual=1 residual_mode=mul_after"};
    for (int i = 0; i < LENGTH(gates); i++)
        check_case("gemm m=264 n=264 k=72 tb=1 %s %s", gates[i], types[i / 2]);
}

GPU_TEST(conv_phases_fill_every_tile) {
    check_case("conv n=5 c=16 k=264 in=9x7 kernel=3 stride=2 pad=1 transposed=1 bias=1 act=relu "
               "dtype=f16");
    check_case("conv n=3 c=8 k=72 in=100x70 kernel=1x2 stride=2 transposed=1 dtype=bf16");
}

GPU_TEST(gemm_in_tf32_reads_either_factor_across_the_depth) {
    check_case("gemm m=264 n=200 k=136 bias=1 act=relu math=tf32");
    check_case("gemm m=200 n=264 k=136 ta=1 tb=1 bias=1 math=tf32");
    check_case("gemm m=136 n=136 k=8 batch=70 math=tf32");
    check_case("gemm m=9 n=24 k=2056 bias=1 math=tf32");
}
