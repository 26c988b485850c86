#include "tests/values.h"
#include "tests/windows.h"

#include <ops/pool.h>

#include <stdio.h>

static const char *const layouts[] = {"nhwc", "nchw"};

/* A worked example along one axis, in both layouts and with each count of channels. */
static void check_example(const pattern *given, const pattern *expected, const char *keys) {
    for (int i = 0; i < 2 * REPEAT_COUNTS; i++)
        check_values(given, expected, 2e-7, "pool %s c=%d layout=%s", keys, repeat_counts[i / 2],
                     layouts[i % 2]);
}

TEST(max_keeps_nan_and_the_first_maximum_wins) {
    const pattern *x = PATTERNS({"x", VALUES(NAN, 1, 1, NAN, -INFINITY, -INFINITY, 5, 5)});
    const pattern y = {"y", VALUES(NAN, NAN, -INFINITY, 5)};
    check_example(x, PATTERNS(y), "mode=max in=8 kernel=2 stride=2");
    check_example(x, PATTERNS(y, {"indices", VALUES(0, 3, 4, 6)}),
                  "mode=max in=8 kernel=2 stride=2 indices=1");
}

TEST(ceil_mode_adds_no_window_past_the_input) {
    check_example(PATTERNS({"x", VALUES(-1, -2, -3)}), PATTERNS({"y", VALUES(-1, -2)}),
                  "mode=max in=3 kernel=2 stride=2 pad=1 ceil=1");
}

TEST(an_average_never_counts_the_overhang) {
    const pattern *x = PATTERNS({"x", VALUES(3, 6, 9, 12)});
    check_example(x, PATTERNS({"y", VALUES(3, 9, 6)}),
                  "mode=avg in=4 kernel=3 stride=2 pad=1 ceil=1 count_pad=1");
    check_example(x, PATTERNS({"y", VALUES(4.5, 9, 12)}),
                  "mode=avg in=4 kernel=3 stride=2 pad=1 ceil=1");
    check_example(x, PATTERNS({"y", VALUES(4.5, 13.5, 6)}),
                  "mode=avg in=4 kernel=3 stride=2 pad=1 ceil=1 divisor=2");
}

TEST(adaptive_windows_overlap) {
    check_example(PATTERNS({"x", VALUES(1, 2, 3, 4, 5)}), PATTERNS({"y", VALUES(1.5, 3, 4.5)}),
                  "mode=avg in=5 out=3");
}

TEST(indices_follow_each_convention) {
    const pattern *x = PATTERNS({"x", VALUES(0, 0, 9, 0, 0, 0)});
    const char *line = "pool mode=max n=2 c=2 in=2x3 out=1 indices=1 indexing=%s";
    check_values(x, PATTERNS({"indices", VALUES(2)}), 0, line, "plane");
    check_values(x, PATTERNS({"indices", VALUES(2, 8, 14, 20)}), 0, line, "tensor");
    check_values(x, PATTERNS({"indices", VALUES(4, 10, 16, 22)}), 0, line, "column_major");
}

TEST(long_sums_are_blocked_and_in_f32) {
    for (int i = 0; i < LENGTH(layouts); i++) {
        EACH_DTYPE (dtype)
            check_values(PATTERNS({"x", VALUES(16)}), PATTERNS({"y", VALUES(16)}), 0,
                         "pool mode=avg c=17 in=64x64 out=1 layout=%s dtype=%s", layouts[i], dtype);
        /* One running sum of these is off by 2e-4. */
        check_values(PATTERNS({"x", VALUES(0.1)}), PATTERNS({"y", VALUES(0.1)}), 2e-5,
                     "pool mode=avg c=2 in=100000 out=1 layout=%s", layouts[i]);
    }
}

TEST(common_layers_are_right_and_keep_nan) {
    static const char *const layers[] = {"c=64 in=15x15 kernel=3 stride=2 pad=1",
                                         "c=40 in=10x12 kernel=2 stride=2",
                                         "c=8 in=9x20 kernel=5 pad=2",
                                         "n=2 c=136 in=7x7 kernel=7",
                                         "c=3 in=4x70 kernel=3 stride=2 ceil=1",
                                         "c=520 in=3x14 kernel=3 pad=0x1",
                                         "c=1 in=7000 kernel=4 stride=3 pad=2"};
    EACH_DTYPE (dtype)
        for (int i = 0; i < 4 * LENGTH(layers); i++) {
            char line[OPS_LINE_SIZE];
            snprintf(line, sizeof line, "pool mode=%s %s layout=%s dtype=%s", i & 1 ? "max" : "avg",
                     layers[i / 4], layouts[i / 2 % 2], dtype);
            check_special_values(211, line);
        }
    static const char *const solvers[] = {"pool.planes", "pool.rows", "pool.separable",
                                          "pool.channels", "pool.general"};
    for (int i = 0; i < LENGTH(solvers); i++)
        assert_true(testing_cuda() || solver_has_run(solvers[i]));
}

TEST(random_problems_are_right) {
    EACH_DTYPE (dtype)
        for (int done = 0; done < 150;) {
            char line[OPS_LINE_SIZE];
            bool is_max = done % 2;
            random_windows(line + sprintf(line,
                                          "pool mode=%s n=%d c=%d ceil=%d count_pad=%d indices=%d "
                                          "indexing=%s layout=%s dtype=%s",
                                          is_max ? "max" : "avg", random_between(1, 2),
                                          random_between(1, 35), random_between(0, 1),
                                          random_between(0, 1), is_max && random_between(0, 1),
                                          RANDOM_WORD("plane", "tensor", "column_major"),
                                          RANDOM_WORD("nhwc", "nchw"), dtype));
            ops_case *valid;
            if (ops_case_parse(line, &valid) != OPS_OK)
                continue;
            ops_case_destroy(valid);
            (is_max ? check_exact_case : check_case)("%s", line); /* small integers tie */
            done++;
        }
}

TEST(any_strides_work) {
    static const char *const strides[] = {"x.strides=2000x1x280x40 y.strides=500x1x120x30",
                                          "x.strides=931x49x7x1",
                                          "x.strides=0x0x1x7",
                                          "x.strides=931x-1x-133x-19",
                                          "layout=nchw y.strides=700x32x-8x2",
                                          "layout=nchw x.strides=1400x70x10x1 x.offset=1",
                                          "x.offset=1 y.offset=3"};
    EACH_DTYPE (dtype)
        for (int i = 0; i < LENGTH(strides); i++) {
            const char *line = "pool mode=%s n=2 c=19 in=7x7 kernel=3 stride=2 pad=1 %s dtype=%s";
            check_case(line, "avg", strides[i], dtype);
            check_case(line, "max", strides[i], dtype);
            check_case(line, "max indices=1 indices.dtype=s32", strides[i], dtype);
        }
    check_case("pool mode=max n=0 c=4 in=4x4 kernel=2");
}

TEST(byte_averages_round_to_even_about_the_zero_point) {
    const pattern x = {"x", VALUES(10, 11, 11, 12, 127, 126)};
    for (int i = 0; i < 2; i++) {
        const char *type = i ? "s8" : "u8";
        char keys[OPS_LINE_SIZE];
        snprintf(keys, sizeof keys, "mode=avg in=6 kernel=2 stride=2 zero_point=1 dtype=%s", type);
        check_example(PATTERNS(x, {"zero_point", VALUES(2)}), PATTERNS({"y", VALUES(10, 12, 126)}),
                      keys);
        check_example(PATTERNS(x, {"zero_point", VALUES(3)}), PATTERNS({"y", VALUES(11, 11, 127)}),
                      keys);
    }
    /* Padding is the zero point, and a small divisor saturates. */
    check_example(PATTERNS({"x", VALUES(134)}, {"zero_point", VALUES(128)}),
                  PATTERNS({"y", VALUES(130)}),
                  "mode=avg in=1 kernel=3 pad=1 count_pad=1 zero_point=1 dtype=u8");
    check_example(PATTERNS({"x", VALUES(100, 100, -100, -100)}), PATTERNS({"y", VALUES(127, -128)}),
                  "mode=avg in=4 kernel=2 stride=2 divisor=1 dtype=s8");
}

/* The sum is past 2^24, and in f32 its quotient would be a tie. */
TEST(a_large_byte_average_is_exact) {
    enum { COUNT = 100001 };
    static double x[COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = 255 - i % 2;
    check_values(PATTERNS({"x", .count = COUNT, .values = x}), PATTERNS({"y", VALUES(255)}), 0,
                 "pool mode=avg c=1 in=%d out=1 dtype=u8", COUNT);
}

TEST(random_byte_problems_are_exact) {
    for (int done = 0; done < 200;) {
        char line[OPS_LINE_SIZE];
        random_windows(
            line +
            sprintf(line,
                    "pool mode=%s n=%d c=%s ceil=%d count_pad=%d zero_point=%d layout=%s dtype=%s",
                    RANDOM_WORD("max", "max indices=1", "avg", "avg", "avg divisor=-7"),
                    random_between(1, 2), RANDOM_WORD("1", "5", "16", "35", "80"),
                    random_between(0, 1), random_between(0, 1), random_between(0, 1),
                    layouts[done % 2], RANDOM_WORD("u8", "s8")));
        ops_case *valid;
        if (ops_case_parse(line, &valid) != OPS_OK)
            continue;
        ops_case_destroy(valid);
        check_case("%s", line);
        done++;
    }
    check_case("pool mode=avg n=2 c=272 in=9x9 out=1 zero_point=1 dtype=u8");
    check_case("pool mode=max n=2 c=272 in=9x9 out=1 dtype=s8 x.strides=0x-1x2448x272");
    check_case("pool mode=max c=2 in=3x1500 kernel=3 stride=2 pad=1 layout=nchw dtype=s8");
}

TEST(the_output_helper_keeps_the_layout) {
    ops_tensor x = ops_tensor_nhwc(OPS_F16, NULL, 2, 112, 113, 64), y;
    ops_pool_args pool = ops_pool_defaults();
    pool.x = &x, pool.ceil_mode = 1;
    pool.kernel[0] = pool.kernel[1] = 3, pool.stride[0] = pool.stride[1] = 2;
    ops_tensor sliding = ops_tensor_nhwc(OPS_F16, NULL, 2, 56, 56, 64),
               global = ops_tensor_nhwc(OPS_F16, NULL, 2, 1, 1, 64);
    assert_int_equal(ops_pool_output(&pool, &y), OPS_OK);
    assert_memory_equal(&y, &sliding, sizeof y);
    pool.adaptive = 1;
    assert_int_equal(ops_pool_output(&pool, &y), OPS_OK);
    assert_memory_equal(&y, &global, sizeof y);
}

TEST(bad_arguments_are_named) {
    assert_refused("pool mode=max c=1 in=2 kernel=3 stride=2",
                   "kernel (3 with its dilation) must not be larger");
    assert_refused("pool mode=max c=1 in=4 kernel=2 pad=2",
                   "window 0 along spatial axis 0 holds only padding");
    assert_refused("pool mode=avg c=1 in=4 kernel=2 pad_after=2",
                   "window 4 along spatial axis 0 holds only padding");
    assert_refused("pool mode=max c=1 in=2 kernel=2 dilation=4 pad=4",
                   "window 2 along spatial axis 0 holds only padding");
    assert_refused("pool mode=max c=1 in=4 kernel=2 stride=0", "stride[0] (0) must be from 1");
    assert_refused("pool mode=avg c=1 in=4 kernel=2 indices=1", "indices must be null");
    assert_refused("pool mode=avg c=1 in=4 kernel=2 zero_point=1", "zero_point must be null");
    assert_refused("pool mode=avg c=1 in=4 kernel=2 dtype=s32", "must be f32, f16, bf16, u8 or s8");
    assert_refused("pool mode=avg c=1 in=4096x4096 out=1 dtype=u8", "its sum could overflow");
    assert_refused("pool mode=max c=1 in=4", "exactly one of the keys kernel and out");
    assert_refused("pool mode=max c=1 in=4 out=0", "out[0] (0) must be from 1");
    assert_refused("pool mode=max c=1 in=65536x65536 out=1 indices=1 indices.dtype=s32",
                   "must be s64 to count 4294967296");
}
