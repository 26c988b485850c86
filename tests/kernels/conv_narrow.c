/* Depthwise and grouped convolution on a GPU. */
#include "tests/solvers.h"

#include <math.h>

static void need_gpu(void) {
    if (!testing_cuda())
        skip();
}

static const char *random_epilogue(void) {
    return RANDOM_WORD("", "bias=1 act=relu", "scale=1 bias=1 act=clamp", "alpha=0.5 beta=2",
                       "bias=1 residual=1 act=silu", "residual=1 residual_mode=add_after act=gelu",
                       "bias=1 residual=1 residual_mode=mul_after act=hard_swish");
}

TEST(sliding_filters_cover_every_edge) {
    need_gpu();
    static const char *const types[] = {"f16", "bf16", "f32"};
    for (int type = 0; type < LENGTH(types); type++)
        for (int taps = 3; taps <= 7; taps += 2)
            for (int trial = 0; trial < 6; trial++) {
                int channels = 8 * random_between(1, 10);
                check_case("conv n=%d c=%d k=%d groups=%d in=%dx%d kernel=%d stride=%d pad=%dx%d "
                           "pad_after=%d packed=%d dtype=%s %s",
                           random_between(1, 3), channels, channels, channels,
                           random_between(taps + 1, 24), random_between(taps + 1, 24), taps,
                           1 + trial % 2, random_between(-1, taps + 1),
                           random_between(-1, taps + 1), random_between(0, taps), trial / 2 % 2,
                           types[type], random_epilogue());
            }
    assert_true(solver_has_run("conv.cuda_depthwise"));
}

TEST(planes_cover_every_edge) {
    need_gpu();
    for (int trial = 0; trial < 54; trial++) {
        int taps = 3 + trial % 3 * 2, groups = random_between(2, 9), stride = 1 + trial % 2;
        check_case("conv n=%d c=%d k=%d groups=%d in=%dx%d kernel=%dx%d stride=%dx%d dilation=1x%d "
                   "pad=%dx%d transposed=%d layout=nchw packed=%d dtype=%s %s",
                   random_between(1, 3), groups, groups * random_between(1, 2), groups,
                   random_between(taps + 2, 36), random_between(16, 40), taps, random_between(1, 7),
                   stride, random_between(1, 2), random_between(1, 2), random_between(0, 3),
                   random_between(0, 3), trial % 8 == 0, random_between(0, 1),
                   RANDOM_WORD("f32", "f16", "bf16"), random_epilogue());
    }
    for (int trial = 0; trial < 24; trial++)
        check_case("conv n=2 c=5 k=%d groups=5 in=%d kernel=%d stride=%d dilation=%d pad=%d "
                   "transposed=%d layout=nchw dtype=%s %s",
                   5 * random_between(1, 2), random_between(13, trial % 3 ? 300 : 15),
                   random_between(1, 7), 1 + trial % 2, random_between(1, 2), random_between(0, 4),
                   trial % 8 == 0, RANDOM_WORD("f32", "f16", "bf16"), random_epilogue());
    assert_true(solver_has_run("conv.cuda_planes"));
}

TEST(groups_share_tensor_cores) {
    need_gpu();
    for (int size = 1; size <= 32; size *= 2)
        for (int trial = 0; trial < 6; trial++) {
            int channels = (size < 8 ? 8 : size) * random_between(2, 5);
            check_case("conv n=%d c=%d k=%d groups=%d in=%s kernel=%d stride=%d dilation=%d pad=%d "
                       "dtype=%s %s",
                       random_between(1, 3), channels, channels, channels / size,
                       RANDOM_WORD("37", "9x14", "19x17", "5x6x7"), random_between(1, 3),
                       random_between(1, 2), random_between(1, 2), random_between(0, 2),
                       RANDOM_WORD("f16", "bf16"), random_epilogue());
        }
    check_exact_case("conv n=2 c=1024 k=1024 groups=256 in=33x33 kernel=1 dtype=f16");
    check_exact_case("conv c=32 k=32 groups=16 in=9x9 kernel=7 pad=3 dtype=f16");
    assert_true(solver_has_run("conv.cuda_grouped"));
}

TEST(narrow_groups_take_any_filter_multiplier_and_layout) {
    need_gpu();
    for (int trial = 0; trial < 80; trial++) {
        bool depthwise = trial % 4 == 0;
        int groups = depthwise ? 8 * random_between(1, 3) : random_between(2, 17);
        int channels = depthwise ? 1 : random_between(1, 3);
        int filters = depthwise ? 1 : random_between(1, 3);
        check_case("conv n=%d c=%d k=%d groups=%d %s stride=%d dilation=%d pad=%d transposed=%d "
                   "layout=%s packed=%d dtype=%s %s",
                   random_between(1, 2), groups * channels, groups * filters, groups,
                   RANDOM_WORD("in=70 kernel=31", "in=19x18 kernel=9x4", "in=6x11 kernel=1x3",
                               "in=5x4x6 kernel=3x2x3"),
                   random_between(1, 3), random_between(1, 2), random_between(0, 1), trial % 3 == 0,
                   RANDOM_WORD("nhwc", "nhwc", "nchw"), random_between(0, 1),
                   RANDOM_WORD("f32", "f16", "bf16"), random_epilogue());
    }
    check_exact_case("conv c=8 k=8 groups=8 in=5x5 kernel=3 alpha=0 bias=1 dtype=f16");
    check_exact_case("conv n=65536 c=8 k=8 groups=8 in=3x3 kernel=3 dtype=f16");
    assert_true(solver_has_run("conv.cuda_narrow"));
}

TEST(nan_and_infinity_stay_in_their_group) {
    need_gpu();
    for (int groups = 4; groups <= 32; groups *= 2) {
        workload w;
        make_workload(&w, "conv c=32 k=32 groups=%d in=8x8 kernel=3 pad=1 dtype=f16", groups);
        set_element(tensor_named(&w.before, "x"), 27, NAN);
        set_element(tensor_named(&w.before, "x"), 20 * 64 + 45, INFINITY);
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}
