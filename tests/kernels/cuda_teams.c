/* Sizes at which the GPU's reductions change from warps to blocks, to clusters and to segments. */
#include "tests/solvers.h"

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
