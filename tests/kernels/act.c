#include "tests/values.h"

#include <ops/act.h>

#include <stdio.h>

static const char *const functions[] = {"none",  "relu", "clamp",        "leaky_relu", "sigmoid",
                                        "tanh",  "silu", "hard_swish",   "gelu",       "gelu_tanh",
                                        "prelu", "elu",  "hard_sigmoid", "softplus",   "mish",
                                        "erf",   "exp",  "log",          "sqrt"};

TEST(every_function_is_right_and_keeps_nan) {
    EACH_DTYPE (dtype)
        for (int i = 0; i < 2 * LENGTH(functions); i++) {
            char line[OPS_LINE_SIZE];
            snprintf(line, sizeof line, "act fn=%s shape=3x%d math=%s dtype=%s", functions[i / 2],
                     random_between(200, 300), i % 2 ? "strict" : "default", dtype);
            check_special_values(7, line);
        }
}

TEST(parameters_take_effect) {
    const pattern *x = PATTERNS({"x", VALUES(-2, 1)});
    check_values(x, PATTERNS({"y", VALUES(-1.5, 0.5)}), 0,
                 "act fn=clamp clamp_min=-1.5 clamp_max=0.5 shape=66");
    check_values(x, PATTERNS({"y", VALUES(-6, 1)}), 0, "act fn=leaky_relu slope=3 shape=66");
    check_values(x, PATTERNS({"y", VALUES(-1.7293294, 1)}), 1e-6,
                 "act fn=elu elu_alpha=2 shape=66");
    check_values(x, PATTERNS({"y", VALUES(0.2, 0.8)}), 1e-6,
                 "act fn=hard_sigmoid gate_slope=0.2 gate_offset=0.6 shape=66");
    check_values(x, PATTERNS({"y", VALUES(8.2522838e-4, 1.0161958)}), 1e-6,
                 "act fn=softplus softplus_beta=3 shape=66");
}

TEST(a_bf16_clamp_rounds_its_limits) {
    check_values(PATTERNS({"x", VALUES(-5, 0.5, 5)}),
                 PATTERNS({"y", VALUES(-0x1.04p0, 0.5, 0x1.02p0)}), 0,
                 "act fn=clamp clamp_min=-1.01171875 clamp_max=1.005 shape=69 dtype=bf16");
}

TEST(every_bf16_input_is_right) {
    static const char *const approximated[] = {"sigmoid",  "tanh", "silu", "gelu", "gelu_tanh",
                                               "softplus", "mish", "erf",  "exp",  "log"};
    for (int i = 0; i < LENGTH(approximated); i++) {
        workload w;
        make_workload(&w, "act fn=%s shape=65536 dtype=bf16", approximated[i]);
        uint16_t *x = tensor_named(&w.before, "x")->data;
        for (int bits = 0; bits <= UINT16_MAX; bits++)
            x[bits] = (uint16_t)bits;
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

TEST(relu_keeps_nan) {
    for (int i = 0; i < REPEAT_COUNTS; i++)
        check_values(PATTERNS({"x", VALUES(NAN, -1, 2, -INFINITY, INFINITY)}),
                     PATTERNS({"y", VALUES(NAN, 0, 2, 0, INFINITY)}), 0, "act fn=relu shape=%dx5",
                     repeat_counts[i]);
}

TEST(nothing_overflows_and_the_gelus_are_not_swapped) {
    static const struct {
        const char *function;
        double x, y, tolerance;
    } rows[] = {{"sigmoid", 100, 1, 0},          {"tanh", 50, 1, 0},
                {"softplus", 100, 100, 0},       {"gelu_tanh", 12, 12, 0},
                {"mish", 100, 100, 0},           {"exp", 88.5, 2.72308783e38, 1e-6},
                {"gelu", -3, -0.00404969, 1e-4}, {"gelu_tanh", -3, -0.00363739, 1e-4}};
    for (int r = 0; r < LENGTH(rows); r++)
        for (int i = 0; i < 2 * REPEAT_COUNTS; i++)
            check_values(PATTERNS({"x", VALUES(rows[r].x)}), PATTERNS({"y", VALUES(rows[r].y)}),
                         rows[r].tolerance, "act fn=%s shape=%d math=%s", rows[r].function,
                         repeat_counts[i / 2], i % 2 ? "strict" : "default");
}

TEST(every_length_and_alignment_works) {
    EACH_DTYPE (dtype) {
        for (int length = 0; length < 70; length++)
            check_case("act fn=silu shape=%d x.inplace=%d dtype=%s", length, length % 2, dtype);
        for (int offset = 0; offset < 5; offset++)
            check_case("act fn=relu shape=%d y.offset=%d dtype=%s", 70000 + offset, offset, dtype);
        check_case("act fn=tanh shape=() dtype=%s", dtype);
    }
}

TEST(any_strides_work) {
    static const char *const strides[] = {
        "layout=nhwc", "layout=nhwc x.strides=665x35x7x1", "x.strides=0x1x0x19",
        "y.strides=1400x70x-14x2", "x.strides=800x1x154x22 y.strides=800x1x154x22 x.inplace=1"};
    EACH_DTYPE (dtype) {
        for (int i = 0; i < 2 * LENGTH(strides); i++)
            check_case("act fn=%s shape=3x19x5x7 %s dtype=%s", i % 2 ? "prelu" : "gelu",
                       strides[i / 2], dtype);
        check_case("act fn=prelu shape=3x1500 slopes.strides=-2 dtype=%s", dtype);
        check_case("act fn=prelu shape=3x19x9 slopes.shape=() dtype=%s", dtype);
        check_case("act fn=prelu shape=3x19x9 slopes.shape=3x19x9 dtype=%s", dtype);
        check_case("act fn=elu shape=1500 x.strides=3 y.strides=2 dtype=%s", dtype);
    }
}

TEST(bad_arguments_are_named) {
    assert_refused("act fn=relu shape=4x5 y.shape=5x4", "y's shape (5x4) must be 4x5");
    assert_refused("act fn=relu shape=4x5 slopes.shape=5",
                   "slopes must be given for prelu and only for it");
    assert_refused("act fn=prelu shape=4x5 slopes.shape=4",
                   "slopes's shape (4) must broadcast to 4x5");
    assert_refused("act fn=softplus shape=4 softplus_beta=0", "softplus_beta (0) must be");
    assert_refused("act fn=clamp shape=4 clamp_min=7", "clamp_min (7) must not exceed");
    assert_refused("act fn=relu shape=4 dtype=s8", "the type of x (s8) must be a float type");
    assert_refused("gemm m=1 n=1 k=1 act=mish", "act (mish) cannot be fused");
}
