#include "tests/values.h"

#include <ops/norm.h>

static const char *const layouts[] = {"nhwc", "nchw"};

/* Each norm over groups that hold the three values equally often. */
static void check_each_norm(pattern x, pattern y, double tolerance) {
    for (int i = 0; i < REPEAT_COUNTS; i++) {
        int count = repeat_counts[i];
        check_values(PATTERNS(x), PATTERNS(y), tolerance, "layernorm shape=2x%d scale=0 shift=0",
                     3 * count);
        for (int j = 0; j < 2 * LENGTH(layouts); j++)
            check_values(PATTERNS(x), PATTERNS(y), tolerance,
                         "%s shape=2x%dx%d scale=0 shift=0 layout=%s",
                         j / 2 ? "batchnorm mode=train" : "groupnorm groups=1", count, 3 * count,
                         layouts[j % 2]);
    }
}

TEST(variance_does_not_cancel) {
    check_each_norm((pattern){"x", VALUES(4999, 5000, 5001)},
                    (pattern){"y", VALUES(-1.2247357, 0, 1.2247357)}, 1e-6);
    check_each_norm((pattern){"x", VALUES(7999999, 8e6, 8000001)},
                    (pattern){"y", VALUES(-1.2247357, 0, 1.2247357)}, 1e-6);
}

/* With x at its mean, y is the shift. */
TEST(bf16_results_round_to_even_and_keep_every_nan) {
    const double full_nan = __builtin_nan("0xfffffffffffff");
    const pattern shift = {"shift", VALUES(0x1.01p0, 0x1.03p0, -0x1.01p0, -0x1.03p0, 0x1.010002p0,
                                           0x1.02fffep0, 0x1.ffp0, 0x1.ffp127, -INFINITY, full_nan,
                                           -full_nan)};
    const pattern y = {"y", VALUES(1, 0x1.04p0, -1, -0x1.04p0, 0x1.02p0, 0x1.02p0, 2, INFINITY,
                                   -INFINITY, NAN, NAN)};
    static const char *const norms[] = {"layernorm", "batchnorm mode=train"};
    for (int i = 0; i < LENGTH(norms); i++)
        check_values(PATTERNS({"x", VALUES(3)}, shift), PATTERNS(y), 0,
                     "%s shape=2x%d dtype=bf16 scale.dtype=f32 shift.dtype=f32", norms[i],
                     13 * y.count);
}

TEST(a_constant_group_gives_zeros) {
    check_each_norm((pattern){"x", VALUES(0.1)}, (pattern){"y", VALUES(0)}, 0);
    check_each_norm((pattern){"x", VALUES(-1234567.9)}, (pattern){"y", VALUES(0)}, 0);
}

TEST(a_far_first_element_costs_no_accuracy) {
    enum { COUNT = 3000 };
    static double x[COUNT] = {1000};
    double sum = x[0], squares = x[0] * x[0];
    for (int i = 1; i < COUNT; i++)
        x[i] = i % 3, sum += x[i], squares += x[i] * x[i];
    const pattern given = {"x", .count = COUNT, .values = x};
    const pattern expected = {"inv_std",
                              VALUES(1 / sqrt((squares - sum * sum / COUNT) / COUNT + 1e-5))};
    check_values(PATTERNS(given), PATTERNS(expected), 1e-5, "layernorm shape=2x%d saved=1", COUNT);
    check_values(PATTERNS(given), PATTERNS(expected), 1e-5,
                 "batchnorm mode=train shape=1x9x%d saved=1", COUNT);
}

TEST(momentum_weights_the_new_batch) {
    const pattern *given =
        PATTERNS({"x", VALUES(0, 4)}, {"running_mean", VALUES(0)}, {"running_var", VALUES(1)});
    for (int i = 0; i < 4 * REPEAT_COUNTS; i++) {
        int biased = i & 1;
        check_values(given,
                     PATTERNS({"next_mean", VALUES(0.2)}, {"next_var", VALUES(biased ? 1.3 : 1.7)},
                              {"mean", VALUES(2)}, {"inv_std", VALUES(0.49999938)}),
                     1e-6,
                     "batchnorm mode=train shape=1x%dx2 saved=1 biased_var=%d layout=%s "
                     "running_mean.inplace=1 running_var.inplace=1",
                     repeat_counts[i / 4], biased, layouts[i / 2 % 2]);
    }
}

TEST(rmsnorm_keeps_the_mean) {
    check_values(PATTERNS({"x", VALUES(0, 3)}, {"residual", VALUES(1, 4)}, {"scale", VALUES(2)}),
                 PATTERNS({"y", VALUES(0.4, 2.8)}, {"sum", VALUES(1, 7)}, {"inv_std", VALUES(0.2)}),
                 1e-6, "rmsnorm shape=3x66 residual=1 sum=1 saved=1 epsilon=0");
}

TEST(rows_of_every_length_are_right) {
    static const int lengths[] = {1,  2,  3,  7,  8,   9,   16,   17,  31,
                                  32, 33, 64, 65, 200, 768, 4097, 9000};
    static const char *const fusions[] = {"", "residual=1", "residual=1 sum=1", "x.inplace=1",
                                          "residual=1 sum=1 x.inplace=1 residual.inplace=1"};
    EACH_DTYPE (dtype)
        for (int i = 0; i < 2 * LENGTH(lengths); i++)
            check_case("%s shape=%dx%d saved=%d scale=%d %s dtype=%s",
                       i % 2 ? "rmsnorm" : RANDOM_WORD("layernorm", "layernorm shift=0"),
                       lengths[i / 2] > 500 ? 2 : 19, lengths[i / 2], random_between(0, 1),
                       random_between(0, 3) > 0, fusions[i % LENGTH(fusions)], dtype);
}

TEST(rows_take_any_axis_and_strides) {
    static const char *const strides[] = {
        "",
        "layout=nhwc",
        "x.strides=0x1x19x-95",
        "y.strides=2000x100x-20x2",
        "x.offset=1 y.offset=3",
        "scale.shape=3x1x1x1 shift.shape=7",
        "residual.shape=5x1 sum.shape=3x19x5x7 sum.strides=1x3x57x285"};
    EACH_DTYPE (dtype)
        for (int axis = 0; axis < 4; axis++)
            for (int i = 0; i < LENGTH(strides); i++)
                check_case("layernorm shape=3x19x5x7 axis=%d saved=1 %s dtype=%s", axis, strides[i],
                           dtype);
}

TEST(channel_norms_are_right) {
    static const char *const norms[] = {"batchnorm mode=infer",
                                        "batchnorm mode=train saved=1",
                                        "batchnorm mode=train running=0",
                                        "groupnorm groups=0 saved=1",
                                        "groupnorm groups=1",
                                        "groupnorm groups=3 saved=1"};
    static const char *const shapes[] = {"2x3x17x9",   "5x18",     "1x33x130",
                                         "3x24x2x3x4", "2x96x3x5", "1x264x9"};
    static const char *const fusions[] = {"",
                                          "act=relu",
                                          "residual=1 act=clamp",
                                          "act=silu x.inplace=1",
                                          "residual=1 residual.inplace=1 act=gelu",
                                          "scale=0",
                                          "shift=0"};
    EACH_DTYPE (dtype)
        for (int n = 0; n < LENGTH(norms); n++)
            for (int i = 0; i < 2 * LENGTH(shapes); i++)
                check_case("%s shape=%s layout=%s %s dtype=%s", norms[n], shapes[i / 2],
                           layouts[i % 2], fusions[(n + i) % LENGTH(fusions)], dtype);
}

TEST(large_groups_are_cut_into_parts) {
    EACH_DTYPE (dtype)
        for (int i = 0; i < LENGTH(layouts); i++) {
            check_case("batchnorm mode=train shape=3x4x5501 saved=1 layout=%s dtype=%s", layouts[i],
                       dtype);
            check_case("groupnorm groups=2 shape=1x64x1031 saved=1 act=relu layout=%s dtype=%s",
                       layouts[i], dtype);
        }
    assert_true(testing_cuda() ||
                (solver_has_run("norm.channels") && solver_has_run("norm.groups")));
}

TEST(channel_norms_take_any_strides) {
    static const char *const norms[] = {
        "batchnorm mode=infer running_var.strides=2",
        "batchnorm mode=train saved=1 next_mean.strides=-3 mean.strides=2",
        "groupnorm groups=6 saved=1 mean.strides=1x3"};
    static const char *const strides[] = {"x.strides=1400x1x280x40 y.strides=700x1x140x20",
                                          "x.strides=630x35x7x1",
                                          "y.strides=18x1x-378x54",
                                          "x.strides=0x1x18x-90",
                                          "y.strides=2000x100x-20x2",
                                          "residual.shape=18x1x1",
                                          "scale.strides=2 shift.strides=0",
                                          "x.offset=1 y.offset=3"};
    EACH_DTYPE (dtype)
        for (int n = 0; n < LENGTH(norms); n++)
            for (int i = 0; i < LENGTH(strides); i++)
                check_case("%s shape=3x18x5x7 act=silu %s dtype=%s", norms[n], strides[i], dtype);
}

TEST(nan_stays_in_its_group) {
    check_special_values(97, "layernorm shape=20x33 saved=1");
    check_special_values(97, "rmsnorm shape=20x33");
    check_special_values(97, "batchnorm mode=infer shape=2x33x10 act=relu");
    check_special_values(97, "batchnorm mode=train shape=2x33x10 act=relu saved=1");
    check_special_values(97, "groupnorm groups=11 shape=2x33x10 layout=nchw act=relu");
}

TEST(empty_groups_still_owe_their_statistics) {
    check_values(PATTERNS({"running_mean", VALUES(3)}, {"running_var", VALUES(5)}),
                 PATTERNS({"next_mean", VALUES(3)}, {"next_var", VALUES(5)}, {"mean", VALUES(0)}),
                 0, "batchnorm mode=train shape=0x5x3 saved=1");
    check_case("layernorm shape=3x0 saved=1");
    check_case("layernorm shape=0x3 saved=1");
    check_case("groupnorm groups=2 shape=2x0x3 saved=1");
    check_case("groupnorm groups=0 shape=2x4x0 saved=1");
}

TEST(bad_arguments_are_named) {
    assert_refused("layernorm shape=4x5 axis=-3", "axis (-3) must be one of the 2 axes");
    assert_refused("layernorm shape=4x5 scale.shape=4", "scale's shape (4) must broadcast to 4x5");
    assert_refused("layernorm shape=4x5 mean.shape=4", "mean's shape (4) must be 4x1");
    assert_refused("rmsnorm shape=4x5 sum=1", "sum needs a residual");
    assert_refused("rmsnorm shape=4x5 epsilon=-1", "epsilon (-1) must be finite and not negative");
    assert_refused("groupnorm shape=2x6x3 groups=4", "groups (4) must divide the channels (6)");
    assert_refused("batchnorm shape=5", "x's shape (5) must start with N and C");
    assert_refused("batchnorm shape=2x5 running=0", "running_mean is required for inference");
    assert_refused("batchnorm shape=2x5 saved=1", "mean must be null for inference");
    assert_refused("batchnorm shape=2x5 shift.shape=4", "shift's shape (4) must be 5");
    assert_refused("batchnorm mode=train shape=2x5 momentum=2", "momentum (2) must be from 0 to 1");
    assert_refused("batchnorm mode=train shape=2x5 running=0 next_var.shape=5",
                   "both running_var and next_var");
    assert_refused("batchnorm mode=train shape=1x5", "more than one value");
}
