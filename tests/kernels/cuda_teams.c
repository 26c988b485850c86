/* Sizes at which the GPU's reductions change from warps to blocks, to clusters and to segments. */
#include "tests/values.h"

static const char *const types[] = {"f32", "f16", "bf16"};

TEST(rows_span_every_size_of_team) {
    if (!testing_cuda())
        skip();
    static const int lengths[] = {1024, 1032, 16384, 16392, 50257, 131072, 131080, 131073};
    static const char *const operators[] = {"softmax", "softmax log=1 x.inplace=1",
                                            "layernorm saved=1",
                                            "rmsnorm residual=1 sum=1 residual.inplace=1"};
    for (int i = 0; i < LENGTH(lengths); i++)
        for (int j = 0; j < LENGTH(operators); j++)
            check_case("%s shape=2x%d dtype=%s", operators[j], lengths[i], types[(i + j) % 3]);
    for (int i = 0; i < LENGTH(types); i++) {
        check_case("softmax shape=2x%dx37 axis=1 dtype=%s", 33 + 300 * i, types[i]);
        check_case("layernorm shape=2x37x%d layout=nhwc dtype=%s", 33 + 300 * i, types[i]);
    }
}

TEST(large_windows_are_shared_by_teams) {
    if (!testing_cuda())
        skip();
    static const char *const shapes[] = {"c=136 in=9x9 kernel=9",
                                         "c=8 in=30x31 kernel=20 stride=9 pad=3",
                                         "c=3 in=130x130 kernel=130"};
    static const char *const modes[] = {"mode=avg", "mode=max", "mode=max indices=1"};
    for (int i = 0; i < LENGTH(shapes); i++)
        for (int j = 0; j < 2 * LENGTH(modes); j++)
            check_case("pool n=2 %s %s layout=%s dtype=%s", shapes[i], modes[j / 2],
                       j % 2 ? "nchw" : "nhwc", types[(i + j) % 3]);
}

TEST(channel_statistics_merge_many_slices) {
    if (!testing_cuda())
        skip();
    for (int i = 0; i < 2 * LENGTH(types); i++) {
        const char *layout = i % 2 ? "nchw" : "nhwc";
        check_case("batchnorm mode=train shape=3x8x8200 saved=1 layout=%s dtype=%s", layout,
                   types[i / 2]);
        check_case("groupnorm groups=4 shape=2x264x264 saved=1 layout=%s dtype=%s", layout,
                   types[i / 2]);
    }
}

TEST(rows_that_start_anywhere_in_a_chunk_keep_their_ends) {
    if (!testing_cuda())
        skip();
    static const char *const shapes[] = {"9x129", "9x197", "9x1031", "3x16391", "2x131081"};
    static const char *const operators[] = {"softmax", "softmax log=1 x.inplace=1",
                                            "softmax dir=bwd",
                                            "softmax dir=bwd log=1 accumulate=1"};
    for (int i = 0; i < LENGTH(shapes); i++)
        for (int j = 0; j < LENGTH(operators); j++)
            check_case("%s shape=%s dtype=%s", operators[j], shapes[i], types[(i + j) % 3]);
    check_special_values(263, "softmax shape=17x131 dtype=f16");
}

TEST(clusters_hold_groups_of_every_width) {
    if (!testing_cuda())
        skip();
    static const char *const norms[] = {
        "groupnorm groups=12 shape=2x120x40x26", "groupnorm groups=0 shape=3x24x8",
        "groupnorm groups=1 shape=2x72x4x50", "groupnorm groups=4 shape=1x8x9000",
        "batchnorm mode=train shape=5x40x8x11"};
    for (int i = 0; i < 2 * LENGTH(norms); i++) {
        const char *layout = i % 2 ? "nchw" : "nhwc",
                   *act = RANDOM_WORD("none", "relu", "silu", "gelu");
        check_case("%s saved=1 act=%s residual=%d layout=%s dtype=%s", norms[i / 2], act,
                   i % 3 == 0, layout, types[i % 3]);
        check_case("%s dir=bwd act=%s accumulate=%d layout=%s dtype=%s", norms[i / 2], act,
                   i % 4 == 0, layout, types[i % 3]);
    }
    assert_true(solver_has_run("norm.cuda_held") && solver_has_run("norm_backward.cuda_held"));
}

TEST(bands_take_parts_of_planes_and_many_planes) {
    if (!testing_cuda())
        skip();
    static const char *const shapes[] = {
        "c=2 in=131x113 kernel=3 stride=2 pad=1", "c=2 in=120x111 kernel=2 stride=5 ceil=1",
        "c=1 in=101x99 kernel=5x4 stride=1x3 pad=2 count_pad=1",
        "n=3 c=701 in=5x7 kernel=3 stride=2", "n=3 c=400 in=7x7 out=1"};
    static const char *const modes[] = {"mode=avg", "mode=max", "dir=bwd mode=avg accumulate=1",
                                        "dir=bwd mode=max"};
    for (int i = 0; i < LENGTH(shapes); i++)
        for (int j = 0; j < LENGTH(modes); j++)
            check_case("pool %s %s layout=nchw dtype=%s", shapes[i], modes[j], types[(i + j) % 3]);
    assert_true(solver_has_run("pool.cuda_bands") && solver_has_run("pool_backward.cuda_bands") &&
                solver_has_run("pool_backward.cuda_global"));
}

TEST(halving_windows_reach_every_pixel_of_a_patch) {
    if (!testing_cuda())
        skip();
    static const char *const windows[] = {"kernel=2", "kernel=3 pad=1", "kernel=3x2 ceil=1",
                                          "kernel=2x3 pad=1 ceil=1 count_pad=1"};
    for (int i = 0; i < 3 * LENGTH(windows); i++) {
        check_case("pool dir=bwd mode=avg n=2 c=24 in=12x9 stride=2 %s dtype=%s", windows[i / 3],
                   types[i % 3]);
        check_exact_case(
            "pool dir=bwd mode=max n=2 c=24 in=9x12 stride=2 %s accumulate=%d dtype=%s",
            windows[i / 3], i % 2, types[i % 3]);
    }
}
