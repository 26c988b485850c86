#include "tests/solvers.h"

#include <stdio.h>

static const char *const layouts[] = {"nhwc", "nchw"};

#define ON_CPU_HAS_RUN(solver) assert_true(testing_cuda() || solver_has_run(solver))

TEST(pointwise_filters_are_right) {
    for (int i = 0; i < 4; i++) {
        check_exact_case("conv n=2 c=19 in=7x5 k=35 kernel=1 bias=1 act=relu layout=%s packed=%d",
                         layouts[i % 2], i / 2);
        check_exact_case("conv c=8 in=9x9 k=24 kernel=1 stride=2 residual=1 layout=%s packed=%d",
                         layouts[i % 2], i / 2);
    }
    for (int packed = 0; packed <= 1; packed++)
        check_exact_case("conv n=2 c=10 in=7x10 k=134 groups=2 kernel=1 scale=1 bias=1 residual=%d "
                         "layout=nchw packed=%d",
                         packed, packed);
    check_exact_case("conv c=9 in=67 k=65 kernel=1 beta=2 act=relu layout=nchw");
    check_exact_case("conv c=256 in=5x6 k=17 kernel=1");
    check_exact_case("conv c=5 in=4x4 k=9 kernel=1 pad=1");
    ON_CPU_HAS_RUN("conv.pointwise");
}

TEST(first_layers_are_right) {
    for (int i = 0; i < 2; i++) {
        check_exact_case("conv n=2 c=3 in=19x23 k=18 kernel=7 stride=2 pad=3 bias=1 layout=%s",
                         layouts[i]);
        check_exact_case("conv c=3 in=16x24 k=9 kernel=8 stride=8 layout=%s packed=0", layouts[i]);
        check_exact_case("conv c=1 in=70 k=33 kernel=10 stride=5 layout=%s", layouts[i]);
    }
    ON_CPU_HAS_RUN("conv.staged");
}

TEST(depthwise_filters_are_right) {
    static const int channels[] = {2, 8, 17, 33};
    for (int taps = 1; taps <= 8; taps++)
        for (int stride = 1; stride <= 3; stride++) {
            int c = channels[(taps + stride) % LENGTH(channels)];
            check_exact_case(
                "conv c=%d k=%d groups=%d in=4x%d kernel=3x%d stride=%d pad=1x%d bias=1 act=relu",
                c, c, c, 19 * stride, taps, stride, taps / 2);
        }
    for (int i = 0; i < 2; i++) {
        check_exact_case("conv n=2 c=6 k=18 groups=6 in=6x9 kernel=3 pad=1 residual=1 layout=%s",
                         layouts[i]);
        check_exact_case("conv c=17 k=17 groups=17 in=4x5x11 kernel=3 pad=2 dilation=2 layout=%s",
                         layouts[i]);
        check_exact_case(
            "conv c=9 k=9 groups=9 in=4x5 kernel=4 stride=2 pad=1 transposed=1 layout=%s",
            layouts[i]);
    }
    for (int i = 0; i < 24; i++) {
        int c = i % 2 ? 12 : 17, groups = i % 4 == 1 ? 3 : c, taps = 1 + i % 6;
        check_exact_case("conv c=%d k=%d groups=%d in=3x19 kernel=%d stride=%dx%d dilation=%d "
                         "pad=%d output_pad=%dx0 transposed=1 residual=%d layout=%s",
                         c, c, groups, taps, 2 + i / 12, 1 + i / 8, 1 + i % 5 / 3, taps / 2 - i % 2,
                         i % 2, i % 3 == 0, layouts[i % 7 < 2]);
    }
    check_case("conv c=33 k=33 groups=33 in=300 kernel=5 pad=4 pad_after=0 act=silu packed=0");
    ON_CPU_HAS_RUN("conv.depthwise");
}

TEST(grouped_filters_are_right) {
    for (int size = 2; size <= 16; size *= 2)
        for (int stride = 1; stride <= 2; stride++) {
            check_exact_case("conv c=%d k=%d groups=5 in=3x%d kernel=3 pad=1 stride=%d bias=1",
                             5 * size, 5 * size, 18 * stride, stride);
            check_exact_case("conv c=%d k=%d groups=3 in=4x9 kernel=2 stride=%d layout=nchw",
                             3 * size, 3 * size, stride);
        }
    check_exact_case("conv c=6 k=15 groups=3 in=5x5 kernel=3 pad=1 packed=0");
    ON_CPU_HAS_RUN("conv.grouped");
}

TEST(winograd_tiles_are_right_at_every_edge) {
    for (int size = 1; size <= 9; size++)
        check_case("conv c=%d k=%d in=%dx%d kernel=3 pad=1 bias=1 act=relu", 7 + size,
                   36 - 3 * size, size, 10 - size);
    for (int i = 0; i < 2; i++) {
        check_case("conv n=2 c=9 k=17 in=6x37 kernel=3 residual=1 act=silu layout=%s", layouts[i]);
        check_case("conv c=8 k=8 in=11x13 kernel=3 pad=3 dilation=3 layout=%s packed=0",
                   layouts[i]);
        check_case("conv c=10 k=9 in=11x18 kernel=3 pad=1 stride=2 layout=%s", layouts[i]);
        check_case("conv c=8 k=9 in=7x8 kernel=5 pad=2 beta=1 layout=%s", layouts[i]);
        check_case("conv c=9 k=8 in=43 kernel=3 pad=1 layout=%s", layouts[i]);
        check_case("conv c=18 k=16 groups=2 in=3x5x5 kernel=3 pad=1 layout=%s", layouts[i]);
    }
    check_case("conv c=8 k=150 in=4x4 kernel=3 pad=1");
    check_case("conv c=36 k=140 groups=2 in=4x4 kernel=3 pad=1 transposed=1 packed=0");
    ON_CPU_HAS_RUN("conv.winograd");
}

TEST(padding_may_be_uneven_wide_or_negative) {
    check_exact_case("conv c=9 k=10 in=5x6 kernel=3 pad=0x2 pad_after=1x0");
    check_exact_case("conv c=9 k=10 in=2x3 kernel=3 pad=5 bias=1");
    check_exact_case("conv c=9 k=10 in=9x9 kernel=3 pad=-1 pad_after=-2x1");
    check_exact_case("conv c=4 k=4 groups=4 in=2x3 kernel=2 pad=4 dilation=5 bias=1");
}

TEST(any_strides_work) {
    check_exact_case("conv c=9 k=10 in=5x6 kernel=3 pad=1 x.strides=0x1x96x16 y.strides=0x1x72x12");
    check_exact_case(
        "conv c=9 k=10 in=5x6 kernel=3 pad=1 x.strides=0x2x-120x20 y.strides=0x70x13x2");
    check_exact_case(
        "conv c=9 k=9 groups=9 in=5x6 kernel=3 x.strides=0x1x0x-9 y.strides=0x-1x40x10");
    check_exact_case("conv c=9 k=10 in=5x6 kernel=3 layout=nchw x.strides=0x1x54x9 packed=0");
}

TEST(every_term_of_the_epilogue_applies) {
    static const char *const filters[] = {"c=9 k=17 kernel=3", "c=17 k=17 groups=17 kernel=3"};
    for (int i = 0; i < LENGTH(filters); i++) {
        check_exact_case("conv %s in=5x6 alpha=2 beta=-1 scale=1 bias=1 residual=1 act=clamp",
                         filters[i]);
        check_exact_case("conv %s in=5x6 residual=1 residual.inplace=1 act=relu", filters[i]);
        check_exact_case("conv %s in=5x6 residual.shape=17x1x1 residual_mode=mul_after",
                         filters[i]);
        check_exact_case("conv %s in=5x6 alpha=0 bias=1", filters[i]);
        check_exact_case("conv %s in=5x6 n=0", filters[i]);
    }
    check_exact_case("conv c=0 k=5 in=4x4 kernel=3 bias=1");
    check_exact_case("conv c=3 k=5 in=0x4 kernel=1 pad=1 bias=1");
}

TEST(packed_weights_serve_other_batches_images_and_epilogues) {
    static const char *const filters[] = {"c=32 k=32 kernel=3", "c=32 k=32 groups=32 kernel=3",
                                          "c=32 k=32 kernel=3 dtype=u8 scale=1",
                                          "c=64 k=64 groups=64 kernel=3 dtype=u8 scale=1"};
    static const char *const calls[] = {"n=3 in=3x5 residual=1 act=tanh", "in=9x4 layout=nchw",
                                        "in=4x4 alpha=0 bias=1"};
    for (int i = 0; i < LENGTH(filters) * LENGTH(calls); i++) {
        const char *filter = filters[i % LENGTH(filters)];
        workload typical, other;
        make_workload(&typical, "conv %s in=28x28", filter);
        make_workload(&other, "conv %s %s", filter, calls[i / LENGTH(filters)]);
        const ops_tensor *w = tensor_named(&typical.before, "w");
        for (int64_t at = 0; at < ops_tensor_elements(w); at++)
            set_element(tensor_named(&other.before, "w"), at, get_element(w, at));
        MUST(workload_load(&other) && workload_pack(&typical));
        ops_case_set_packed(other.live.call, typical.packed);

        ops_choice choice = ops_choice_defaults();
        ops_judge_options options = ops_judge_defaults();
        ops_verdict verdict;
        MUST(succeeded(context, ops_query(context, ops_case_args(other.live.call), &choice)) &&
             succeeded(context, workload_run(&other)));
        options.numerics = choice.numerics;
        MUST(workload_judge(&other, &options, &verdict) && verdict.passed);
        workload_destroy(&typical);
        workload_destroy(&other);
    }
}

TEST(deep_reductions_are_right) {
    check_exact_case("conv c=130 k=9 in=3x4 kernel=3 pad=1 math=strict");
    check_exact_case("conv c=2 k=5 in=19x19 kernel=18 packed=0 layout=nchw");
}

static void check_random_problem(int transposed) {
    int axes = random_between(1, 3), groups = random_between(0, 2) ? 1 : random_between(2, 4);
    char lists[7][32] = {""}, *ends[7];
    for (int i = 0; i < 7; i++)
        ends[i] = lists[i];
    for (int axis = 0; axis < axes; axis++) {
        int taps = random_between(1, 4), stride = random_between(1, 3);
        int dilation = random_between(0, 2) ? 1 : random_between(2, 3),
            span = (taps - 1) * dilation + 1;
        int before = random_between(0, transposed ? (span - 1) / 2 : span);
        int after = random_between(0, transposed ? (span - 1) / 2 : 2);
        int fewest = transposed || span <= before + after ? 1 : span - before - after;
        int values[] = {
            fewest + random_between(0, 18 / axes / axes),  taps, stride, dilation, before, after,
            transposed ? random_between(0, stride - 1) : 0};
        for (int i = 0; i < 7; i++)
            ends[i] += snprintf(ends[i], 8, "%s%d", axis ? "x" : "", values[i]);
    }
    int c = groups * random_between(1, 12 / groups), k = groups * random_between(1, 20 / groups);
    check_exact_case("conv n=%d c=%d k=%d groups=%d in=%s kernel=%s stride=%s dilation=%s pad=%s "
                     "pad_after=%s output_pad=%s transposed=%d layout=%s packed=%d bias=1",
                     random_between(1, 2), c, k, groups, lists[0], lists[1], lists[2], lists[3],
                     lists[4], lists[5], lists[6], transposed, RANDOM_WORD("nhwc", "nchw"),
                     random_between(0, 1));
}

TEST(random_problems_are_right) {
    for (int i = 0; i < 60; i++)
        check_random_problem(0);
}

TEST(random_transposed_problems_are_right) {
    for (int i = 0; i < 40; i++)
        check_random_problem(1);
}
