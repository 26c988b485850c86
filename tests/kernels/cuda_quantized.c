/* int8 and FP8 products at the tile edges, and in the layouts, that matter on a GPU. */
#include "tests/gpu.h"

#include <math.h>
#include <string.h>

static const char *const signs[] = {"dtype=u8", "dtype=s8", "dtype=u8 weights=u8",
                                    "dtype=s8 weights=u8"};
enum { SIGNS = LENGTH(signs) };

#define REQUANTIZED "scale=1 bias=1 y_scale=1 y_zero_point=1"

static void assert_ran_on_hopper(const char *solver) {
    assert_int_equal(solver_has_run(solver), !strcmp(ops_context_isa(context), "sm_90"));
}

GPU_TEST(int8_gemm_is_exact_at_tile_edges) {
    static const int sizes[] = {1, 17, 64, 136, 272};
    for (int i = 0; i < LENGTH(sizes); i++)
        for (int j = 0; j < LENGTH(sizes); j++)
            check_case("gemm m=%d n=%d k=%d tb=1 bias=%d output=s32 %s", sizes[i], sizes[j],
                       16 * random_between(1, 10), j % 2, signs[(i + j) % SIGNS]);
    assert_true(solver_has_run("gemm.mma") && solver_has_run("gemm.cuda_direct"));
    assert_ran_on_hopper("gemm.wgmma");
}

GPU_TEST(int8_gemm_is_exact_with_zero_points) {
    static const char *const zero_points[] = {"a_zero_point=1", "a_zero_point=row",
                                              "b_zero_point=1",
                                              "a_zero_point=row b_zero_point=1 bias=1"};
    for (int i = 0; i < LENGTH(zero_points); i++) {
        check_case("gemm m=70 n=80 k=1104 tb=1 output=s32 %s %s", zero_points[i], signs[i]);
        check_case("gemm m=19 n=67 k=141 batch=2 ta=%d packed=%d output=s32 %s %s", i % 2, i / 2,
                   zero_points[i], signs[SIGNS - 1 - i]);
    }
}

GPU_TEST(int8_gemm_blocks_take_many_tiles) {
    check_case("gemm m=52000 n=16 k=144 tb=1 dtype=u8 a_zero_point=1 output=s8 " REQUANTIZED);
    check_case("gemm m=136 n=136 k=16 batch=70 tb=1 dtype=s8 output=s32");
}

GPU_TEST(int8_gemm_epilogues_are_right) {
    static const char *const epilogues[] = {
        "output=u8 act=relu " REQUANTIZED,
        "output=s8 a_scale=row scale=1 y_scale=1",
        "output=s8 a_scale=1 residual=1 residual_scale=1 residual_zero_point=1 " REQUANTIZED,
        "output=u8 residual=1 residual_scale=1 residual_mode=add_after act=clamp " REQUANTIZED,
        "output=s8 y.offset=1 " REQUANTIZED,
        "output=s8 y.strides=1x40 " REQUANTIZED,
        "output=f32 a_scale=row scale=1 bias=1 bias.dtype=f32 act=gelu",
        "output=f32 a_scale=1 scale=1 alpha=0.5 beta=2 residual=1",
        "output=f16 a_scale=row scale=1 scale.dtype=f16 bias=1 bias.dtype=f16 act=silu",
        "output=bf16 a_scale=1 scale=1 scale.shape=() residual=1 residual_mode=mul_after",
        "output=bf16 y.strides=1x40 a_scale=1 scale=1 scale.shape=40x1 bias=1 bias.shape=40x1",
        "output=s32 y.strides=1x40 bias=1 bias.shape=40x1",
        "output=f32 alpha=0 a_zero_point=1 bias=1 bias.dtype=f32"};
    for (int i = 0; i < LENGTH(epilogues); i++) {
        check_case("gemm m=40 n=80 k=528 tb=1 %s %s", epilogues[i], signs[i % 2]);
        check_case("gemm m=40 n=67 k=32 tb=1 %s %s", epilogues[i], signs[1 - i % 2]);
    }
}

GPU_TEST(int8_conv_pads_with_the_zero_point) {
    static const char *const windows[] = {
        "c=144 k=72 in=9x11 kernel=3 pad=1",
        "c=32 k=16 in=13x12 kernel=3 stride=2 pad=1",
        "c=32 k=16 in=9x8 kernel=1",
        "c=16 k=16 in=11x9 kernel=2x3 dilation=3x2 pad=0x7 pad_after=2x1",
        "c=16 k=16 in=2x1 kernel=5 pad=2x3",
        "c=16 k=16 in=9x10 kernel=2 pad=-1x3 stride=1x3",
        "c=3 k=20 in=15x17 kernel=7 stride=2 pad=3",
        "c=19 k=21 in=7x9 kernel=3 pad=1 layout=nchw",
        "c=256 k=32 in=5x6 kernel=3 pad=1 groups=2",
        "c=36 k=30 in=5x6 kernel=3 pad=1 groups=3",
        "c=16 k=16 in=4x5x6 kernel=3x2x2 stride=1x2x1 pad=1",
        "c=16 k=16 in=5x6 kernel=3 stride=2 pad=1 output_pad=1 transposed=1",
        "c=16 k=16 in=9 kernel=2 stride=3 transposed=1"};
    for (int i = 0; i < LENGTH(windows); i++) {
        check_case("conv n=2 %s x_zero_point=1 w_zero_point=%d output=s32 packed=%d %s", windows[i],
                   i % 2, i / 2 % 2, signs[i % SIGNS]);
        check_case("conv n=2 %s x_scale=1 x_zero_point=%d output=u8 act=relu residual=1 "
                   "residual_scale=1 " REQUANTIZED " %s",
                   windows[i], i % 2, signs[1 - i % 2]);
    }
    assert_true(solver_has_run("conv.mma") && solver_has_run("conv.cuda_direct"));
    assert_ran_on_hopper("conv.wgmma");
}

GPU_TEST(int8_first_layers_are_right) {
    static const char *const layers[] = {
        "c=3 k=64 in=37x41 kernel=7 stride=2 pad=3", "c=3 k=80 in=40x48 kernel=4 stride=4 pad=1",
        "c=4 k=16 in=20x36 kernel=3 pad=1x5", "c=1 k=32 in=18x17 kernel=5x2 pad=6x0",
        "c=2 k=10 in=90 kernel=9 stride=2 layout=nchw"};
    for (int i = 0; i < LENGTH(layers); i++) {
        check_case("conv n=2 %s x_zero_point=1 w_zero_point=%d output=s32 %s", layers[i], i % 2,
                   signs[i % SIGNS]);
        check_case("conv n=2 %s x_scale=1 x_zero_point=%d output=u8 act=relu " REQUANTIZED " %s",
                   layers[i], i % 2, signs[1 - i % 2]);
    }
    assert_true(solver_has_run("conv.first_layer"));
}

GPU_TEST(int8_depthwise_is_right) {
    static const char *const layers[] = {
        "c=8 k=8 groups=8 in=9x11 kernel=3 pad=1",
        "c=152 k=152 groups=152 in=8x9 kernel=3 stride=2 pad=1 w_zero_point=1",
        ("c=24 k=24 groups=24 in=9x6 kernel=5 dilation=2 pad=4 residual=1 residual_scale=1 "
         "residual_zero_point=1"),
        "c=16 k=16 groups=16 in=3x4x5 kernel=3 pad=1 bias.dtype=f32 act=hard_swish",
        "c=16 k=16 groups=16 in=7 kernel=3 transposed=1",
        "c=5 k=10 groups=5 in=7x6 kernel=3 pad=1",
        "c=8 k=8 groups=8 in=7x6 kernel=3 pad=1 layout=nchw"};
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv n=2 %s x_scale=1 x_zero_point=1 output=%s " REQUANTIZED " %s", layers[i],
                   i % 3 ? "u8" : "s8", signs[i % SIGNS]);
    assert_true(solver_has_run("conv.cuda_depthwise_int8"));
}

GPU_TEST(fp8_gemm_is_right) {
    static const char *const products[] = {
        "m=272 n=272 k=272 tb=1 a_scale=1 scale=1 scale.shape=() output=bf16",
        ("m=200 n=136 k=16 tb=1 a_scale=row scale=1 bias=1 bias.dtype=bf16 output=bf16 "
         "act=gelu_tanh"),
        "m=70 n=80 k=1104 tb=1 a_scale=1 scale=1 y_scale=1 output=e4m3",
        "m=19 n=67 k=141 batch=2 a_scale=row scale=1 y_scale=1 output=e4m3 packed=1",
        "m=67 n=69 k=71 ta=1 a_scale=1 scale=1 beta=1 residual=1",
        "m=1 n=64 k=4096 tb=1 a_scale=1 scale=1 output=f16",
        "m=26000 n=16 k=144 tb=1 a_scale=row scale=1"};
    for (int i = 0; i < LENGTH(products); i++)
        check_case("gemm %s dtype=e4m3", products[i]);
}

static bool is_depth(workload *w, const instance *after, const ops_choice *choice, void *depth) {
    (void)w, (void)choice;
    double sum = get_element(tensor_named(after, "y"), 0);
    return sum == *(double *)depth || FAILED("the sum is %.1f", sum);
}

/* Left in the tensor cores, this sum would stop growing at 2^14. */
GPU_TEST(fp8_sums_have_the_bits_of_f32) {
    double depth = 40000;
    workload w;
    make_workload(&w, "gemm m=1 n=1 k=%d tb=1 dtype=e4m3", (int)depth);
    for (int i = 0; i < depth; i++) {
        set_element(tensor_named(&w.before, "a"), i, 1);
        set_element(tensor_named(&w.before, "b"), i, 1);
    }
    MUST(workload_load(&w));
    for_each_solver(&w, is_depth, &depth);
    workload_destroy(&w);
}
