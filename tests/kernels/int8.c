/* int8 GEMM and convolution. An s32 output has a bound of 0, so it must be exact. */
#include "tests/values.h"

#include <stdio.h>
#include <string.h>

#define SUMS " dtype=u8 output=s32"
#define REQUANTIZED " scale=1 bias=1 y_scale=1 y_zero_point=1"

TEST(every_tile_edge_is_exact) {
    static const int cols[] = {1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 48, 63, 64, 65, 130};
    for (int j = 0; j < LENGTH(cols); j++)
        for (int m = 1; m <= 7; m++)
            check_case("gemm m=%d n=%d k=%d packed=%d tb=%d dtype=%s output=s32",
                       m + (j % 4 == 0) * 6, cols[j], random_between(1, 70), (m + j) % 2,
                       m % 3 == 0, RANDOM_WORD("u8", "s8"));
}

TEST(short_rows_are_exact_in_several_layers) {
    static const char *const endings[] = {"", "b_zero_point=1",
                                          "scale=1 bias=1 output=bf16 act=relu",
                                          "scale=1 bias=1 y_scale=1 output=u8"};
    static const int depths[] = {3, 32, 61, 130, 480}, widths[] = {16, 24, 32, 43};
    for (int i = 0; i < LENGTH(depths); i++)
        for (int j = 0; j < LENGTH(endings) * LENGTH(widths); j++)
            check_case("gemm m=%d n=%d k=%d dtype=u8 packed=%d %s", random_between(12, 110),
                       widths[j % LENGTH(widths)], depths[i], (i + j) % 2,
                       endings[j / LENGTH(widths)]);
}

TEST(every_mix_of_signs_and_zero_points_is_exact) {
    static const char *const bytes[] = {"u8", "s8"}, *const extents[] = {"0", "1", "row"};
    for (int i = 0; i < 24; i++)
        check_case("gemm m=8 n=19 k=37 dtype=%s weights=%s b_zero_point=%d a_zero_point=%s bias=1 "
                   "output=s32 packed=%d",
                   bytes[i % 2], bytes[i / 2 % 2], i / 4 % 2, extents[i / 8], random_between(0, 1));
}

TEST(a_few_rows_are_exact_with_plain_weights) {
    static const char *const bytes[] = {"u8", "s8"};
    for (int i = 0; i < 16; i++)
        check_case("gemm m=%d n=%d k=%d tb=%d dtype=%s weights=%s b_zero_point=%d a_zero_point=row "
                   "output=s32",
                   1 + i % 3, random_between(65, 140), i % 5 ? random_between(60, 150) : 4133,
                   i % 2, bytes[i / 2 % 2], bytes[i / 4 % 2], i / 8);
}

TEST(deep_sums_are_exact) {
    static const int depths[] = {1024, 1025, 2047, 2049, 4100};
    for (int i = 0; i < LENGTH(depths); i++)
        check_case("gemm m=7 n=17 k=%d tb=%d a_zero_point=1 b_zero_point=1" SUMS, depths[i], i % 2);
    check_case("conv c=250 k=9 in=3x3 kernel=3 pad=1 x_zero_point=1 packed=0" SUMS);
    check_case("conv c=7 k=5 in=18x19 kernel=18 pad=1 x_zero_point=1 layout=nchw" SUMS);
}

/* As in a trained layer, few weights are large. The inputs are all large, so that a pair of weights
 * saturates 16 bits if it can. */
TEST(a_few_large_weights_among_small_ones_are_exact) {
    static const char *const lines[] = {
        "gemm m=7 n=70 k=2501 packed=1", "gemm m=1 n=17 k=90 batch=3 packed=1",
        "conv c=30 k=42 groups=2 in=4x4 kernel=3 pad=1 w_zero_point=1"};
    for (int i = 0; i < 2 * LENGTH(lines); i++) {
        int rarity = i % 2 ? 25 : 1500;
        workload w;
        make_workload(&w, "%s" SUMS, lines[i / 2]);
        const ops_tensor *x = ops_case_operand(w.before.call, 0)->tensor;
        const ops_tensor *weights = ops_case_operand(w.before.call, 1)->tensor;
        for (int64_t at = 0; at < ops_tensor_elements(x); at++)
            set_element(x, at, random_between(0, 1) ? 255 : random_between(200, 255));
        for (int64_t at = 0; at < ops_tensor_elements(weights); at++)
            set_element(weights, at,
                        random_between(0, rarity) ? random_between(-64, 64)
                        : random_between(0, 1)    ? 127
                                                  : -128);
        MUST(workload_load(&w));
        judge_each_solver(&w, true);
        workload_destroy(&w);
    }
}

TEST(the_deepest_sums_do_not_overflow) {
    check_values(PATTERNS({"a", VALUES(255)}, {"b", VALUES(-128)}),
                 PATTERNS({"y", VALUES(-255.0 * 128 * 65793)}), 0, "gemm m=1 n=2 k=65793" SUMS);
    check_values(PATTERNS({"a", VALUES(-128)}, {"b", VALUES(-128)}),
                 PATTERNS({"y", VALUES(128.0 * 128 * 131071)}), 0,
                 "gemm m=1 n=2 k=131071 dtype=s8 output=s32");
    check_values(PATTERNS({"a", VALUES(0)}, {"a_zero_point", VALUES(255)}, {"b", VALUES(-128)},
                          {"b_zero_point", VALUES(127)}),
                 PATTERNS({"y", VALUES(255.0 * 255 * 33025)}), 0,
                 "gemm m=1 n=2 k=33025 a_zero_point=1 b_zero_point=1" SUMS);
    check_values(PATTERNS({"x", VALUES(255)}, {"w", VALUES(255)}),
                 PATTERNS({"y", VALUES(255.0 * 255 * 257)}), 0,
                 "conv c=3 k=3 groups=3 in=257 kernel=257 weights=u8" SUMS);
    check_values(PATTERNS({"x", VALUES(255)}, {"w", VALUES(255)}),
                 PATTERNS({"y", VALUES(255.0 * 255 * 259)}), 0,
                 "conv c=3 k=3 groups=3 in=259 kernel=259 weights=u8" SUMS);
}

TEST(pairs_of_products_do_not_saturate) {
    for (int i = 0; i < REPEAT_COUNTS; i++) {
        int n = repeat_counts[i];
        check_values(PATTERNS({"a", VALUES(200)}, {"b", VALUES(100)}),
                     PATTERNS({"y", VALUES(40000)}), 0, "gemm m=%d n=%d k=2 packed=%d" SUMS, n, n,
                     i % 2);
        check_values(PATTERNS({"a", VALUES(-128)}, {"b", VALUES(-128)}),
                     PATTERNS({"y", VALUES(32768)}), 0,
                     "gemm m=%d n=%d k=2 packed=%d dtype=s8 output=s32", n, n, i % 2);
        check_values(PATTERNS({"x", VALUES(200)}, {"w", VALUES(100)}),
                     PATTERNS({"y", VALUES(40000)}), 0,
                     "conv c=%d k=%d groups=%d in=9 kernel=2" SUMS, n, n, n);
    }
}

TEST(padding_is_the_zero_point) {
    for (int i = 0; i < REPEAT_COUNTS * 2; i++) {
        int n = repeat_counts[i / 2], groups = i % 2 ? n : 1;
        check_values(PATTERNS({"x", VALUES(130)}, {"x_zero_point", VALUES(128)}, {"w", VALUES(1)}),
                     PATTERNS({"y", VALUES(2)}), 0,
                     "conv c=%d k=%d groups=%d in=1 kernel=3 pad=1 x_zero_point=1" SUMS, groups, n,
                     groups);
    }
}

TEST(requantizing_rounds_to_even_then_adds_the_zero_point_then_clamps) {
    static const struct {
        double zero, y[7];
    } rows[] = {{0, {0, 2, 2, -2, -128, 127, 0}}, {1, {1, 3, 3, -1, -128, 127, 1}}};
    for (int i = 0; i < REPEAT_COUNTS * 2; i++)
        check_values(PATTERNS({"a", VALUES(1)}, {"b", VALUES(1)},
                              {"scale", VALUES(0.5, 1.5, 2.5, -2.5, -200, 3e9, NAN)},
                              {"y_zero_point", 1, &rows[i % 2].zero}),
                     PATTERNS({"y", 7, rows[i % 2].y}), 0,
                     "gemm m=3 n=%d k=1 dtype=s8 output=s8 scale=1 y_zero_point=1",
                     7 * repeat_counts[i / 2]);
}

TEST(every_epilogue_is_right) {
    static const char *const epilogues[] = {
        "output=u8 act=relu" REQUANTIZED,
        "output=s8 act=clamp clamp_min=-0.5 clamp_max=0.7 alpha=-1.5" REQUANTIZED,
        "output=u8 act=hard_swish bias.dtype=f32" REQUANTIZED,
        "output=s8 residual=1 residual_scale=1 residual_zero_point=1 act=relu" REQUANTIZED,
        "output=u8 residual=1 residual_scale=1 residual.inplace=1" REQUANTIZED,
        "output=u8 residual=1 residual.dtype=f16 residual_mode=mul_after act=silu" REQUANTIZED,
        "output=u8 residual=1 residual_scale=1 residual_mode=add_after act=relu" REQUANTIZED,
        "scale=1 bias=1 bias.dtype=f32 act=gelu",
        "scale=1 bias=1 beta=-2 residual=1 act=relu",
        "output=f16 scale=1 scale.dtype=f16 bias=1 bias.dtype=bf16 residual=1",
        "output=bf16 scale.shape=() scale.dtype=f32 beta=1 act=leaky_relu",
    };
    for (int i = 0; i < LENGTH(epilogues); i++) {
        check_case("gemm m=7 n=70 k=9 dtype=u8 a_scale=row a_zero_point=1 %s", epilogues[i]);
        check_case("conv c=5 k=19 in=3x4 kernel=2 dtype=s8 x_scale=1 layout=nchw %s", epilogues[i]);
        check_case("conv c=37 k=37 groups=37 in=3x4 kernel=2 dtype=u8 x_scale=1 %s", epilogues[i]);
    }
    check_case("gemm m=7 n=35 k=9 dtype=s8 scale.shape=7x35 scale.dtype=f32 bias.shape=7x1 "
               "bias.dtype=s32 residual.shape=35");
}

TEST(batches_broadcast_and_any_strides_work) {
    for (int packed = 0; packed <= 1; packed++) {
        check_case("gemm m=5 n=18 k=7 batch=2x3 a_zero_point=row packed=%d" SUMS, packed);
        check_case("gemm m=5 n=18 k=7 batch=2x3 b.shape=7x18 a_scale=row dtype=u8 packed=%d",
                   packed);
        check_case("gemm m=1 n=18 k=7 batch=2x3 b.shape=2x1x7x18 b_zero_point.shape=2x1x1x18 "
                   "b_zero_point.dtype=s8 a_zero_point=row packed=%d" SUMS,
                   packed);
        check_case(
            "gemm m=13 n=19 k=41 a.strides=90x2 b.strides=3x60 y.strides=60x3 packed=%d" SUMS,
            packed);
        check_case(
            "gemm m=13 n=19 k=41 a.strides=-41x1 b.strides=19x-1 y.strides=-19x-1 packed=%d" SUMS,
            packed);
        check_case("gemm m=13 n=19 k=41 a.strides=0x1 b.strides=1x0 packed=%d" SUMS, packed);
    }
}

TEST(empty_sums_owe_their_epilogue) {
    for (int packed = 0; packed <= 1; packed++) {
        check_case("gemm m=5 n=17 k=0 bias=1 a_zero_point=1 packed=%d" SUMS, packed);
        check_case("gemm m=5 n=17 k=9 alpha=0 residual=1 dtype=s8 packed=%d", packed);
        check_case("gemm m=0 n=17 k=9 packed=%d" SUMS, packed);
        check_case("conv c=3 k=3 groups=3 in=0x4 kernel=1 pad=1 bias=1 packed=%d" SUMS, packed);
    }
}

TEST(the_layers_of_networks_are_exact) {
    static const char *const layers[] = {
        "c=3 k=17 in=11x13 kernel=7 stride=2 pad=3",
        "c=33 k=20 in=5x7 kernel=3 pad=1",
        "c=40 k=24 in=7x5 kernel=1 stride=2 n=2",
        "c=70 k=70 groups=70 in=7x9 kernel=3 pad=1",
        "c=24 k=24 groups=24 in=9x9 kernel=5 stride=2 pad=2 w_zero_point=1",
        "c=9 k=27 groups=9 in=5x5 kernel=3",
        "c=44 k=44 groups=11 in=5x6 kernel=3 pad=1",
        "c=40 k=40 groups=5 in=5x6 kernel=3 pad=1 w_zero_point=1",
        "c=18 k=15 groups=3 in=4x4 kernel=2 weights=u8 w_zero_point=1",
        "c=32 k=20 groups=2 in=6x7 kernel=3 pad=2 dilation=2",
        "c=20 k=9 in=4x5 kernel=4 stride=2 pad=1 transposed=1",
    };
    for (int i = 0; i < LENGTH(layers); i++)
        check_case("conv %s x_zero_point=1 bias=1" SUMS, layers[i]);
    if (!testing_cuda())
        assert_true(solver_has_run("conv.int8") && solver_has_run("conv.int8_lanes"));
}

/* With no zero point for the weights, and channels in fours, nothing is staged. */
TEST(windows_that_are_read_in_place_are_exact) {
    static const char *const windows[] = {"in=5x7 kernel=3 pad=1",
                                          "in=2x1 n=7 kernel=3 pad=1",
                                          "in=9x4 kernel=3x2 stride=2 pad=2",
                                          "in=3x3x2 kernel=2 pad=1 dilation=2",
                                          "in=3x2 kernel=1 pad=1",
                                          "in=8x9 kernel=1",
                                          "in=2x3 kernel=11x12 pad=6",
                                          "in=3x2 kernel=3 stride=2 pad=1 transposed=1"};
    static const char *const channels[] = {"c=36 k=21", "c=64 k=10 groups=2", "c=8 k=8 groups=8",
                                           "c=132 k=132 groups=132"};
    for (int i = 0; i < LENGTH(windows); i++)
        for (int j = 0; j < LENGTH(channels); j++)
            for (int signs = 0; signs < 2; signs++)
                check_case("conv %s %s dtype=%s x_zero_point=%d packed=%d output=s32", channels[j],
                           windows[i], signs ? "s8" : "u8", (i + j) % 2, random_between(0, 1));
    check_case("conv c=68 k=68 groups=68 in=4x5 kernel=3 pad=1 x_zero_point=1 layout=nchw" SUMS);
    check_case("conv c=4100 k=3 in=2 kernel=1 pad=1 x_zero_point=1" SUMS);
    for (int k = 12; k <= 52; k += 4)
        check_case("conv c=8 k=%d in=13 kernel=1 dtype=u8 output=u8" REQUANTIZED, k);
}

static void check_random_convolution(int transposed) {
    char geometry[6][32] = {""};
    for (int axis = 0, axes = random_between(1, 3); axis < axes; axis++) {
        int taps = random_between(1, 3), stride = random_between(1, 3),
            dilation = random_between(1, 2);
        int span = (taps - 1) * dilation + 1,
            pad = random_between(-1, transposed ? span / 2 : span);
        int values[] = {span + 2 + random_between(0, 6 / axes / axes), taps, stride, dilation, pad,
                        transposed ? random_between(0, stride - 1) : 0};
        for (int i = 0; i < LENGTH(values); i++)
            snprintf(geometry[i] + strlen(geometry[i]), 8, "%s%d", axis ? "x" : "", values[i]);
    }
    int groups = random_between(1, 3);
    check_case("conv n=%d c=%d k=%d groups=%d in=%s kernel=%s stride=%s dilation=%s pad=%s "
               "output_pad=%s transposed=%d layout=%s packed=%d dtype=%s weights=%s x_zero_point=1 "
               "w_zero_point=%d output=s32",
               random_between(1, 2), groups * random_between(1, 18 / groups / groups),
               groups * random_between(1, 9 / groups), groups, geometry[0], geometry[1],
               geometry[2], geometry[3], geometry[4], geometry[5], transposed,
               RANDOM_WORD("nhwc", "nchw"), random_between(0, 1), RANDOM_WORD("u8", "s8"),
               RANDOM_WORD("u8", "s8"), random_between(0, 1));
}

TEST(random_convolutions_are_exact) {
    for (int i = 0; i < 45; i++)
        check_random_convolution(i % 3 == 0);
}

TEST(a_workspace_limit_of_zero_is_met) {
    ops_context_options options = test_options();
    options.workspace_limit = 0;
    ops_context *usual = context;
    MUST(succeeded(NULL, ops_context_create(&options, &context)));
    check_case("conv c=600 k=70 in=3x4 kernel=3 packed=0" SUMS);
    check_case("conv c=9 k=9 groups=9 in=5x5 kernel=3 packed=0" SUMS);
    check_case("conv c=2400 k=70 in=2x2 kernel=2 transposed=1" SUMS);
    ops_context_destroy(context);
    context = usual;
}

static bool has_same_y(workload *w, const instance *after, const ops_choice *choice, void *state) {
    (void)w, (void)choice;
    const ops_tensor *y = tensor_named(after, "y"), *expected = state;
    return !memcmp(y->data, expected->data, ops_tensor_bytes(y, NULL)) ||
           FAILED("y differs from the portable kernels'");
}

TEST(scaled_outputs_have_the_same_bits_on_every_instruction_set) {
    static const char *const lines[] = {
        "gemm m=9 n=70 k=50 dtype=s8 a_scale=row scale=1 bias=1 bias.dtype=f32 residual=1",
        "conv c=20 k=20 groups=20 in=9x9 kernel=3 dtype=u8 output=u8 act=relu" REQUANTIZED};
    if (testing_cuda())
        skip();
    ops_context_options options = test_options();
    options.isa = "portable";
    ops_context *portable;
    MUST(succeeded(NULL, ops_context_create(&options, &portable)));
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        instance copy;
        make_workload(&w, "%s", lines[i]);
        MUST(instance_create(&copy, w.before.call, portable, PLACE_ON_HOST) &&
             instance_copy(&copy, &w.before, portable, false) &&
             succeeded(portable, ops_run(portable, ops_case_args(copy.call))));
        for_each_solver(&w, has_same_y, (void *)tensor_named(&copy, "y"));
        instance_destroy(&copy);
        workload_destroy(&w);
    }
    ops_context_destroy(portable);
}
