/* The gradients of pooling, activation, softmax and the norms. */
#include "tests/values.h"
#include "tests/windows.h"

#include <stdio.h>

static const char *const layouts[] = {"nhwc", "nchw"};

static const char *any_dtype(void) {
    return RANDOM_WORD("f32", "f16", "bf16");
}

static void check_pool_example(const pattern *given, pattern dx, const char *keys) {
    for (int i = 0; i < 2 * REPEAT_COUNTS; i++)
        check_values(given, PATTERNS(dx), 3e-7, "pool dir=bwd %s c=%d layout=%s", keys,
                     repeat_counts[i / 2], layouts[i % 2]);
}

TEST(pool_sends_dy_to_the_first_maximum_or_nan) {
    const pattern dy = {"dy", VALUES(1, 2, 3, 4)}, dx = {"dx", VALUES(1, 0, 0, 2, 3, 0, 4, 0)};
    check_pool_example(PATTERNS({"x", VALUES(NAN, NAN, 1, NAN, -INFINITY, -INFINITY, 5, 5)}, dy),
                       dx, "mode=max in=8 kernel=2 stride=2");
    check_pool_example(PATTERNS({"indices", VALUES(0, 3, 4, 6)}, dy), dx,
                       "mode=max in=8 kernel=2 stride=2 indices=1");
    check_pool_example(PATTERNS({"x", VALUES(-INFINITY)}, {"dy", VALUES(1, 2, INFINITY)}),
                       (pattern){"dx", VALUES(3, INFINITY, 0)}, "mode=max in=3 kernel=3 pad=1");
}

TEST(pool_ignores_an_index_outside_its_window) {
    check_pool_example(
        PATTERNS({"indices", VALUES(2, -1, 0x1p32 + 2, 3)}, {"dy", VALUES(1, 2, 3, 4)}),
        (pattern){"dx", VALUES(0, 0, 0, 4, 0)}, "mode=max in=5 kernel=2 indices=1");
    /* The first window's only tap is pixel 1, though it spans pixel 0. */
    check_pool_example(PATTERNS({"indices", VALUES(0, 2, 2)}, {"dy", VALUES(1, 2, 4)}),
                       (pattern){"dx", VALUES(0, 0, 2)},
                       "mode=max in=3 kernel=2 pad=1 dilation=2 indices=1");
}

TEST(pool_divides_dy_as_the_average_was) {
    const pattern *dy = PATTERNS({"dy", VALUES(6, 12, 24)});
    check_pool_example(dy, (pattern){"dx", VALUES(2, 6, 4, 16)},
                       "mode=avg in=4 kernel=3 stride=2 pad=1 ceil=1 count_pad=1");
    check_pool_example(dy, (pattern){"dx", VALUES(3, 7, 4, 28)},
                       "mode=avg in=4 kernel=3 stride=2 pad=1 ceil=1");
    check_pool_example(dy, (pattern){"dx", VALUES(3, 7, 4, 16, 12)}, "mode=avg in=5 out=3");
    check_pool_example(dy, (pattern){"dx", VALUES(3, 0, 6, 0, 12, 0)},
                       "mode=avg in=6 kernel=1 stride=2 divisor=2");
}

/* Random indices would seldom lie in their windows, so they come from a forward call. */
static void check_with_true_indices(const char *keys) {
    workload forward, backward;
    make_workload(&forward, "pool mode=max indices=1 %s", keys);
    make_workload(&backward, "pool dir=bwd mode=max indices=1 %s", keys);
    MUST(succeeded(context, workload_run(&forward)));
    const ops_tensor *from = tensor_named(workload_fetch(&forward, false), "indices");
    for (int64_t i = 0; i < ops_tensor_elements(from); i++)
        set_element(tensor_named(&backward.before, "indices"), i, get_element(from, i));
    MUST(workload_load(&backward));
    judge_each_solver(&backward, false);
    workload_destroy(&forward);
    workload_destroy(&backward);
}

static void check_each_mode(const char *keys) {
    check_case("pool dir=bwd mode=avg %s accumulate=%d", keys, random_between(0, 3) == 0);
    check_exact_case("pool dir=bwd mode=max %s accumulate=%d", keys, random_between(0, 3) == 0);
    check_case("pool dir=bwd mode=max indices=1 %s", keys);
    check_with_true_indices(keys);
}

TEST(pool_common_layers_are_right) {
    static const char *const layers[] = {"c=40 in=9x11 kernel=3 stride=2 pad=1",
                                         "c=64 in=4x8 kernel=2 stride=2",
                                         "c=2 in=6x20 kernel=5 pad=2",
                                         "n=2 c=72 in=7x7 out=1",
                                         "c=2 in=40x48 kernel=3 stride=2 ceil=1",
                                         "c=1048 in=2x3 kernel=2",
                                         "c=1 in=2500 kernel=4 stride=3 pad=2",
                                         "c=8 in=17x16 out=1",
                                         "c=1 in=26x6x33 kernel=2 stride=2x1x2"};
    for (int i = 0; i < 2 * LENGTH(layers); i++) {
        char keys[OPS_LINE_SIZE];
        snprintf(keys, sizeof keys, "%s layout=%s dtype=%s", layers[i / 2], layouts[i % 2],
                 any_dtype());
        check_each_mode(keys);
    }
    for (int i = 0; i < LENGTH(layouts); i++)
        EACH_DTYPE (dtype) {
            char line[OPS_LINE_SIZE];
            snprintf(
                line, sizeof line,
                "pool dir=bwd mode=max c=64 in=4x19 kernel=3 stride=2 pad=1 layout=%s dtype=%s",
                layouts[i], dtype);
            check_special_values(37, line);
        }
    assert_true(testing_cuda() ||
                (solver_has_run("pool_backward.planes") && solver_has_run("pool_backward.rows") &&
                 solver_has_run("pool_backward.channels")));
}

TEST(pool_halves_images_of_every_size_and_padding) {
    for (int width = 2; width <= 99; width += random_between(1, 2)) {
        char line[OPS_LINE_SIZE];
        const int height = random_between(3, 8), pad = width < 3 || random_between(0, 1);
        snprintf(line, sizeof line,
                 "pool dir=bwd mode=max n=2 c=2 in=%dx%d kernel=3 stride=2 pad=%dx%d "
                 "pad_after=%dx%d ceil=%d layout=nchw dtype=%s",
                 height, width, random_between(0, 1), pad, random_between(0, 1),
                 random_between(0, 1), random_between(0, 1), any_dtype());
        check_exact_case("%s accumulate=%d", line, random_between(0, 3) == 0);
        check_special_values(random_between(3, 12), line);
    }
    EACH_DTYPE (dtype)
        check_exact_case(
            "pool dir=bwd mode=max c=2 in=5x96 kernel=3 stride=2 pad=1 layout=nchw dtype=%s",
            dtype);
    static const int channels[] = {2, 8, 16, 19, 32, 48, 64, 100, 257, 528};
    for (int i = 0; i < 3 * LENGTH(channels); i++) {
        char line[OPS_LINE_SIZE];
        snprintf(line, sizeof line,
                 "pool dir=bwd mode=max c=%d in=%dx%d kernel=3 stride=2 pad=%dx%d ceil=%d dtype=%s",
                 channels[i / 3], random_between(3, 6), random_between(3, 6), random_between(0, 1),
                 random_between(0, 1), random_between(0, 1), any_dtype());
        check_exact_case("%s accumulate=%d", line, i % 3 == 0);
        check_special_values(random_between(3, 12), line);
    }
    /* The padding never wins, though all is as low as it. */
    for (int i = 0; i < LENGTH(layouts); i++)
        check_values(PATTERNS({"x", VALUES(-INFINITY)}, {"dy", VALUES(1, 2, 3, 4)}),
                     PATTERNS({"dx", VALUES(1, 2, 0, 3, 4, 0, 0, 0, 0)}), 0,
                     "pool dir=bwd mode=max c=2 in=3x3 kernel=3 stride=2 pad=1 layout=%s",
                     layouts[i]);
    assert_true(testing_cuda() || solver_has_run("pool_backward.halving"));
}

TEST(pool_spreads_a_global_average_over_planes_of_every_size) {
    for (int width = 1; width <= 35; width++)
        check_case("pool dir=bwd mode=avg n=2 c=19 in=%dx%d out=1 layout=nchw divisor=%d "
                   "accumulate=%d dtype=%s",
                   random_between(1, 2), width, 3 * (width % 5 == 0), width % 3 == 0, any_dtype());
    assert_true(testing_cuda() || solver_has_run("pool_backward.global"));
}

TEST(pool_random_problems_are_right) {
    for (int done = 0; done < 90;) {
        char keys[OPS_LINE_SIZE / 2], line[OPS_LINE_SIZE];
        random_windows(
            keys + sprintf(keys, "n=%d c=%s ceil=%d count_pad=%d indexing=%s layout=%s dtype=%s",
                           random_between(1, 2), RANDOM_WORD("1", "3", "8", "9", "16"),
                           random_between(0, 1), random_between(0, 1),
                           RANDOM_WORD("plane", "tensor", "column_major"), layouts[done % 2],
                           any_dtype()));
        snprintf(line, sizeof line, "pool mode=max %s", keys);
        ops_case *valid;
        if (ops_case_parse(line, &valid) != OPS_OK)
            continue;
        ops_case_destroy(valid);
        check_each_mode(keys);
        done++;
    }
}

TEST(pool_takes_any_strides) {
    static const char *const strides[] = {"dx.strides=2000x1x280x40 dy.strides=500x1x120x30",
                                          "dy.strides=0x0x0x0",
                                          "dx.strides=931x-1x-133x-19",
                                          "layout=nchw dy.strides=700x32x-8x2",
                                          "x.shape=2x19x7x7",
                                          "dx.offset=1 dy.offset=3"};
    for (int i = 0; i < 3 * LENGTH(strides); i++)
        if (i % 3 < 2 || strides[i / 3][0] != 'x')
            check_case("pool dir=bwd mode=%s n=2 c=19 in=7x7 kernel=3 stride=2 pad=1 %s dtype=%s",
                       (const char *[]){"avg", "max", "max indices=1 indices.dtype=s32"}[i % 3],
                       strides[i / 3], any_dtype());
    check_case("pool dir=bwd mode=max n=0 c=4 in=4x4 kernel=2");
}

TEST(act_every_function_is_right_and_keeps_nan) {
    static const char *const functions[] = {
        "none", "relu",         "clamp", "leaky_relu", "sigmoid", "tanh",
        "elu",  "hard_sigmoid", "exp",   "sqrt", /* also from y */
        "silu", "hard_swish",   "gelu",  "gelu_tanh",  "prelu",   "softplus softplus_beta=3",
        "mish", "erf",          "log"};
    enum { FROM_Y = 10 };
    EACH_DTYPE (dtype)
        for (int i = 0; i < 2 * LENGTH(functions); i++) {
            char line[OPS_LINE_SIZE];
            snprintf(line, sizeof line, "act dir=bwd fn=%s shape=3x%d math=%s dtype=%s",
                     functions[i / 2], random_between(200, 300), i % 2 ? "strict" : "default",
                     dtype);
            check_special_values(7, line);
            if (i / 2 < FROM_Y)
                check_case("%s from=y accumulate=%d", line, random_between(0, 1));
        }
}

TEST(act_kinks_are_flat_and_nothing_overflows) {
    static const struct {
        const char *function;
        double x, dy, dx, tolerance;
    } rows[] = {{"relu", 0, NAN, 0, 0},
                {"relu", INFINITY, 2, 2, 0},
                {"relu", NAN, 2, 2, 0},
                {"clamp", 6, INFINITY, 0, 0},
                {"leaky_relu slope=3", 0, 2, 6, 0},
                {"hard_swish", -3, 2, 0, 0},
                {"hard_swish", 3, 2, 2, 0},
                {"hard_sigmoid", 3, 2, 0, 0},
                {"hard_sigmoid", -3, 2, 0, 0},
                {"elu elu_alpha=3", 0, 2, 6, 0},
                {"sigmoid", 30, 1, 9.357623e-14, 1e-5},
                {"silu", -1e30, 1, 0, 0},
                {"softplus", 100, 2, 2, 0},
                {"gelu_tanh", 1e30, 2, 2, 0},
                {"gelu", 1e30, 2, 2, 0},
                {"mish", 100, 2, 2, 3e-7},
                {"gelu", -3, 1, -0.01194565, 1e-4},
                {"gelu_tanh", -3, 1, -0.01158417, 1e-4}};
    for (int r = 0; r < LENGTH(rows); r++)
        for (int i = 0; i < 2; i++)
            check_values(PATTERNS({"x", VALUES(rows[r].x)}, {"dy", VALUES(rows[r].dy)}),
                         PATTERNS({"dx", VALUES(rows[r].dx)}), rows[r].tolerance,
                         "act dir=bwd fn=%s shape=65 math=%s", rows[r].function,
                         i ? "strict" : "default");
}

TEST(act_takes_any_strides_and_slopes) {
    static const char *const strides[] = {"layout=nhwc",
                                          "layout=nhwc x.strides=665x35x7x1",
                                          "dy.strides=0x1x0x19",
                                          "dx.strides=1400x70x-14x2",
                                          "dy.inplace=1",
                                          "dx.offset=1 accumulate=1",
                                          "dx=0"};
    static const char *const slopes[] = {"3x1500 slopes.strides=-2",
                                         "3x19x9 slopes.shape=() dslopes.shape=()",
                                         "3x19x9 slopes.shape=3x19x9 dslopes.shape=3x19x9",
                                         "3x19x9 slopes.shape=3x1x9 dslopes.shape=3x1x9",
                                         "2x2x20000 dslopes.dtype=f32",
                                         "2100x16 accumulate=1",
                                         "0x5x3",
                                         "3x5 dslopes=0"};
    EACH_DTYPE (dtype) {
        for (int i = 0; i < 2 * LENGTH(strides); i++)
            check_case("act dir=bwd fn=%s shape=3x19x5x7 %s dtype=%s", i % 2 ? "prelu" : "gelu",
                       strides[i / 2], dtype);
        for (int i = 0; i < LENGTH(slopes); i++)
            check_case("act dir=bwd fn=prelu shape=%s dtype=%s", slopes[i], dtype);
        check_case("act dir=bwd fn=relu shape=20003 dtype=%s", dtype);
    }
}

TEST(softmax_rows_of_every_length_are_right) {
    static const int lengths[] = {1, 2, 7, 8, 17, 32, 33, 65, 128, 1000, 2049, 20016};
    for (int i = 0; i < 4 * LENGTH(lengths); i++)
        check_case("softmax dir=bwd shape=%dx%d log=%d math=%s %s dtype=%s",
                   lengths[i / 4] > 300 ? 2 : 37, lengths[i / 4], i % 2,
                   RANDOM_WORD("default", "strict"),
                   RANDOM_WORD("", "dy.inplace=1", "accumulate=1"), any_dtype());
    check_values(PATTERNS({"y", VALUES(0.25, 0.75)}, {"dy", VALUES(4, 0)}),
                 PATTERNS({"dx", VALUES(0.75, -0.75)}), 0, "softmax dir=bwd shape=33x2");
    check_values(PATTERNS({"y", VALUES(-INFINITY, 0)}, {"dy", VALUES(4, 1)}),
                 PATTERNS({"dx", VALUES(4, -4)}), 0, "softmax dir=bwd shape=33x2 log=1");
}

TEST(softmax_takes_any_axis_and_strides) {
    static const char *const strides[] = {"", "layout=nhwc", "dy.strides=0x1x19x-95",
                                          "dx.strides=4200x220x-44x2", "dx.offset=1"};
    for (int axis = -1; axis < 3; axis++)
        for (int i = 0; i < LENGTH(strides); i++)
            check_case("softmax dir=bwd shape=2x19x5x21 axis=%d log=%d %s dtype=%s", axis,
                       random_between(0, 1), strides[i], any_dtype());
    check_case("softmax dir=bwd shape=1100x40 axis=0");
    check_case("softmax dir=bwd shape=0x5");
}

TEST(norms_do_not_cancel_around_a_large_mean) {
    const pattern *given =
        PATTERNS({"x", VALUES(7999999, 8e6, 8000001)}, {"mean", VALUES(8e6)},
                 {"inv_std", VALUES(1)}, {"scale", VALUES(2)}, {"dy", VALUES(9, 0, 0)});
    const pattern *expected = PATTERNS({"dx", VALUES(6, -6, 0)});
    for (int i = 0; i < 2; i++) {
        check_values(given, expected, 0, "layernorm dir=bwd shape=%dx3", 1 + 16 * i);
        check_values(given, PATTERNS({"dscale", VALUES(-18 * 33)}, {"dshift", VALUES(18 * 33)}), 0,
                     "batchnorm dir=bwd mode=train shape=2x17x99 layout=%s", layouts[i]);
    }
}

TEST(norms_take_rows_of_every_length) {
    static const int lengths[] = {1, 3, 8, 9, 16, 33, 64, 200, 768, 4097, 9000};
    static const char *const options[] = {
        "", "residual=1", "residual=1 sum=1 accumulate=1", "dx=0", "dparams=0", "scale=0", "sum=1"};
    EACH_DTYPE (dtype)
        for (int i = 0; i < 2 * LENGTH(lengths); i++)
            check_case("%s dir=bwd shape=%dx%d %s dtype=%s", i % 2 ? "rmsnorm" : "layernorm",
                       lengths[i / 2] > 500 ? 2 : 19, lengths[i / 2],
                       random_word(options, LENGTH(options)), dtype);
    check_case("layernorm dir=bwd shape=1100x24");
    check_case("layernorm dir=bwd shape=301x104 dtype=bf16");
    check_case("layernorm dir=bwd shape=5x70 dtype=bf16 dy.strides=140x2");
    check_case(
        "layernorm dir=bwd shape=7x40 dtype=f16 scale.dtype=f32 dshift.dtype=f32 mean.dtype=f16");
}

TEST(norms_take_any_axis_and_broadcast) {
    static const char *const strides[] = {
        "",
        "layout=nhwc",
        "dy.strides=0x0x0x0",
        "dx.strides=2000x100x-20x2",
        "x.offset=1 dx.offset=3",
        "scale.shape=3x1x1x1 dscale.shape=3x1x1x1 dshift.shape=7",
        "residual.shape=5x1 dresidual.shape=5x1 sum=1 accumulate=1"};
    for (int axis = 0; axis < 4; axis++)
        for (int i = 0; i < LENGTH(strides); i++)
            check_case("layernorm dir=bwd shape=3x3x5x7 axis=%d %s dtype=%s", axis, strides[i],
                       any_dtype());
}

static const char *const channel_norms[] = {"batchnorm mode=infer", "batchnorm mode=train",
                                            "groupnorm groups=0", "groupnorm groups=1",
                                            "groupnorm groups=3"};

TEST(norms_of_channels_are_right) {
    static const char *const shapes[] = {"2x3x17x9",   "5x18",   "1x33x30",
                                         "3x24x2x3x4", "2x96x8", "1x264x5"};
    static const char *const options[] = {"",
                                          "",
                                          "act=relu",
                                          "residual=1 act=clamp",
                                          "act=silu",
                                          "residual=1 act=gelu accumulate=1",
                                          "scale=0",
                                          "dx=0",
                                          "dparams=0 act=leaky_relu",
                                          "residual=1"};
    for (int n = 0; n < LENGTH(channel_norms); n++)
        for (int i = 0; i < 4 * LENGTH(shapes); i++)
            check_case("%s dir=bwd shape=%s layout=%s %s dtype=%s", channel_norms[n], shapes[i / 4],
                       layouts[i % 2], random_word(options, LENGTH(options)), any_dtype());
}

TEST(norms_cut_large_groups_into_parts) {
    for (int i = 0; i < LENGTH(layouts); i++) {
        check_case("batchnorm dir=bwd mode=train shape=3x%s layout=%s", i ? "1x23000" : "8x3001",
                   layouts[i]);
        check_case("groupnorm dir=bwd groups=2 shape=2x%s act=relu layout=%s dtype=bf16",
                   i ? "2x16400" : "16x4100", layouts[i]);
    }
    check_case("groupnorm dir=bwd groups=8 shape=1x80x520 act=silu residual=1 dtype=f16");
    assert_true(
        solver_has_run(testing_cuda() ? "norm_backward.cuda_channels" : "norm_backward.channels"));
}

/* On the CPU, a task writes some channels' dx while it sums the next ones, which may be fewer. */
TEST(norms_of_many_small_groups_are_right) {
    static const char *const options[] = {"", "act=silu", "act=relu", "act=gelu residual=1"};
    for (int i = 0; i < LENGTH(options); i++) {
        check_case("groupnorm dir=bwd groups=0 shape=7x5x1100 layout=nchw %s dtype=%s", options[i],
                   any_dtype());
        check_case("batchnorm dir=bwd mode=train shape=2x9x4400 layout=nchw %s dtype=%s",
                   options[i], any_dtype());
    }
}

TEST(norms_of_channels_take_any_strides) {
    static const char *const strides[] = {"x.strides=1400x1x280x40 dx.strides=700x1x140x20",
                                          "dy.strides=630x35x7x1",
                                          "dx.strides=18x1x-378x54",
                                          "dy.strides=0x0x0x0",
                                          "residual.shape=18x1x1 dresidual.shape=18x1x1",
                                          "scale.strides=2 shift.strides=0 dshift.strides=-3",
                                          "x.offset=1 dx.offset=3"};
    for (int n = 0; n < LENGTH(channel_norms); n++)
        for (int i = 0; i < LENGTH(strides); i++)
            check_case("%s dir=bwd shape=3x18x5x7 act=silu %s dtype=%s", channel_norms[n],
                       strides[i], any_dtype());
}

TEST(norms_keep_nan_in_its_group) {
    check_special_values(97, "layernorm dir=bwd shape=20x33");
    check_special_values(97, "rmsnorm dir=bwd shape=20x33");
    check_special_values(97, "batchnorm dir=bwd mode=infer shape=2x33x10");
    check_special_values(97, "batchnorm dir=bwd mode=train shape=2x33x10 act=relu");
    check_special_values(97, "groupnorm dir=bwd groups=11 shape=2x33x10 layout=nchw");
}

TEST(an_empty_batch_still_owes_its_gradients) {
    const pattern *zeros = PATTERNS({"dscale", VALUES(0)}, {"dshift", VALUES(0)}),
                  *threes = PATTERNS({"dscale", VALUES(3)});
    check_values(threes + 1, zeros, 0, "batchnorm dir=bwd mode=train shape=0x5x3");
    check_values(threes + 1, zeros, 0, "groupnorm dir=bwd groups=2 shape=2x4x0");
    check_values(threes + 1, zeros, 0, "layernorm dir=bwd shape=0x3");
    check_values(threes, threes, 0, "rmsnorm dir=bwd shape=0x3 accumulate=1");
    check_case("layernorm dir=bwd shape=3x0");
}

TEST(bad_arguments_are_named) {
    assert_refused("pool dir=bwd mode=max c=1 in=4 kernel=2 indices=1 x.shape=1x1x4",
                   "exactly one of x and indices");
    assert_refused("pool dir=bwd mode=avg c=1 in=4 kernel=2 dy.shape=1x1x4",
                   "dy's shape (1x1x4) must be 1x1x3");
    assert_refused("act dir=bwd fn=gelu shape=4 from=y",
                   "x is required, since y does not determine");
    assert_refused("act dir=bwd fn=leaky_relu slope=-1 shape=4 from=y", "x is required");
    assert_refused("act dir=bwd fn=relu shape=4 y.shape=4", "exactly one of x and y");
    assert_refused("act dir=bwd fn=relu shape=4 dslopes.shape=4", "dslopes must be null");
    assert_refused("softmax dir=bwd shape=4x5 dx.shape=4x6", "dx's shape (4x6) must be 4x5");
    assert_refused("layernorm dir=bwd shape=4x5 dscale.shape=1x5",
                   "dscale's shape (1x5) must be 5");
    assert_refused("layernorm dir=bwd shape=4x5 dshift.shape=4",
                   "dshift's shape (4) must broadcast to 4x5");
    assert_refused("groupnorm dir=bwd shape=2x6x3 groups=3 mean.shape=3",
                   "mean's shape (3) must be 2x3");
    assert_refused("batchnorm dir=bwd shape=2x5 mean.shape=5",
                   "mean and inv_std must be null for inference");
}
