/* Quantizing and dequantizing. */
#include "tests/values.h"

#include <ops/quantize.h>

static const char *const narrow_types[] = {"s8", "u8", "s4", "u4", "e4m3"};

static const char *any_float(void) {
    return RANDOM_WORD("f32", "f16", "bf16");
}

/* Whether dynamic scales for one of narrow_types go with a zero point. */
static int dynamic_zero_point(int type) {
    return narrow_types[type][0] == 's' ? random_between(0, 1) : narrow_types[type][0] == 'u';
}

TEST(quantizing_rounds_to_even_then_adds_the_zero_point_then_clamps) {
    for (int i = 0; i < REPEAT_COUNTS; i++) {
        const pattern x = {"x", VALUES(0.5, 1.5, 2.5, -2.5, -200, 3e9)}, one = {"scale", VALUES(1)};
        int count = 6 * repeat_counts[i];
        check_values(PATTERNS(x, one), PATTERNS({"y", VALUES(0, 2, 2, -2, -128, 127)}), 0,
                     "quantize shape=%d", count);
        check_values(PATTERNS(x, one, {"zero_point", VALUES(127)}),
                     PATTERNS({"y", VALUES(127, 129, 129, 125, 0, 255)}), 0,
                     "quantize shape=%d output=u8 zero_point=1", count);
        check_values(PATTERNS(x, one, {"zero_point", VALUES(1)}),
                     PATTERNS({"y", VALUES(1, 3, 3, -1, -8, 7)}), 0,
                     "quantize shape=%d output=s4 zero_point=1", count);
    }
}

TEST(quantizing_divides) {
    /* In f32, 45.5 times the reciprocal of 7 is above 6.5. */
    check_values(PATTERNS({"x", VALUES(45.5)}, {"scale", VALUES(7)}), PATTERNS({"y", VALUES(6)}), 0,
                 "quantize shape=33");
}

TEST(nan_becomes_the_zero_point) {
    check_values(PATTERNS({"x", VALUES(NAN, INFINITY, -INFINITY)}, {"scale", VALUES(2)},
                          {"zero_point", VALUES(5)}),
                 PATTERNS({"y", VALUES(5, 15, 0)}), 0, "quantize shape=51 output=u4 zero_point=1");
}

TEST(fp8_rounds_to_even_and_saturates_unless_told_not_to) {
    const pattern x = {"x", VALUES(17, 19, 0x1.8p-9, 0x1p-10, 464, -465, INFINITY, NAN)};
    check_values(PATTERNS(x, {"scale", VALUES(1)}),
                 PATTERNS({"y", VALUES(16, 20, 0x1p-8, 0, 448, -448, 448, NAN)}), 0,
                 "quantize shape=72 output=e4m3");
    check_values(PATTERNS(x, {"scale", VALUES(1)}),
                 PATTERNS({"y", VALUES(16, 20, 0x1p-8, 0, 448, NAN, NAN, NAN)}), 0,
                 "quantize shape=72 output=e4m3 saturate=0");
}

TEST(every_fp8_value_is_dequantized) {
    workload w;
    make_workload(&w, "dequantize shape=256 dtype=e4m3");
    uint8_t *x = tensor_named(&w.before, "x")->data;
    for (int i = 0; i < 256; i++)
        x[i] = (uint8_t)i;
    MUST(workload_load(&w));
    judge_each_solver(&w, true);
    workload_destroy(&w);
}

TEST(a_vector_of_scales_lies_along_the_axis) {
    check_values(
        PATTERNS({"x", VALUES(10)}, {"scale", VALUES(1, 2, 4)}, {"zero_point", VALUES(0, 1, 2)}),
        PATTERNS({"y", VALUES(10, 18, 32), 3}), 0,
        "dequantize shape=2x3x3 dtype=u8 per=axis axis=1 zero_point=1");
}

TEST(the_last_group_may_be_short) {
    check_values(PATTERNS({"x", VALUES(12)}, {"scale", VALUES(1, 2, 4)}),
                 PATTERNS({"y", VALUES(12, 12, 6, 6, 3)}), 0, "quantize shape=7x5 group_size=2");
}

TEST(dynamic_scales_are_found_for_each_row) {
    check_values(PATTERNS({"x", VALUES(-254, 3, 100, 0, 0, 0, 1, NAN, 2)}),
                 PATTERNS({"dynamic_scale", VALUES(2, 1, NAN)},
                          {"y", VALUES(-127, 2, 50, 0, 0, 0, 0, 0, 0)}),
                 0, "quantize shape=18x3 per=row dynamic=1");
}

TEST(a_dynamic_range_includes_zero) {
    check_values(PATTERNS({"x", VALUES(-10, 20, 15, 30, -30, -4)}),
                 PATTERNS({"dynamic_scale", VALUES(2)}, {"dynamic_zero_point", VALUES(5, 0, 15)},
                          {"y", VALUES(0, 15, 8, 15, 0, 13)}),
                 0, "quantize shape=3x2 output=u4 per=row dynamic=1 zero_point=1");
}

TEST(a_dynamic_range_may_be_wider_than_f32) {
    check_values(PATTERNS({"x", VALUES(-0x1.ep127, 0x1.ep127)}),
                 PATTERNS({"dynamic_scale", VALUES(0x1p125)}, {"y", VALUES(0, 15)}), 0,
                 "quantize shape=34 output=u4 dynamic=1 zero_point=1");
}

TEST(every_type_and_sharing_is_right) {
    static const char *const sharings[] = {"shape=2051",
                                           "shape=5x67 per=axis",
                                           "shape=3x5x17 per=axis axis=1",
                                           "shape=7x1100 per=row",
                                           "shape=9x33 per=row axis=0",
                                           "shape=5x1184 group_size=32",
                                           "shape=5x101 group_size=12",
                                           "shape=2x37x18 group_size=8 axis=1"};
    for (int i = 0; i < LENGTH(sharings); i++)
        for (int t = 0; t < LENGTH(narrow_types); t++) {
            const char *line = sharings[i], *type = narrow_types[t];
            check_case("quantize %s dtype=%s output=%s zero_point=%d scale.dtype=%s", line,
                       any_float(), type, random_between(0, 1), any_float());
            check_case(
                "quantize %s dtype=%s output=%s dynamic=1 zero_point=%d dynamic_scale.dtype=%s",
                line, any_float(), type, dynamic_zero_point(t), any_float());
            check_case("dequantize %s dtype=%s output=%s zero_point=%d scale.dtype=%s", line, type,
                       any_float(), random_between(0, 1), any_float());
        }
    check_case("dequantize shape=3x35 dtype=s32 per=axis");
    check_case("dequantize shape=3x64 dtype=u4 group_size=16 zero_point=1 zero_point.dtype=f16");
    assert_true(solver_has_run("quantize.runs"));
}

TEST(any_layout_is_right) {
    static const char *const layouts[] = {
        "x.strides=1x6",  "y.strides=1x7",   "y.strides=41x1",        "x.strides=-40x-1",
        "y.strides=80x2", "y.strides=-37x1", "x.offset=1 y.offset=3", "x.strides=0x1"};
    for (int i = 0; i < LENGTH(layouts); i++) {
        const char *type = RANDOM_WORD("s4", "s8");
        check_case("quantize shape=6x37 output=u4 group_size=16 dynamic=1 zero_point=1 %s",
                   layouts[i]);
        check_case("quantize shape=6x37 output=%s per=axis zero_point=1 %s", type, layouts[i]);
        check_case("dequantize shape=6x37 dtype=%s output=%s group_size=5 %s", type, any_float(),
                   layouts[i]);
    }
    check_case("quantize shape=4x3x5x5 dynamic=1 dynamic_scale.shape=4x1x1x1");
    check_case("quantize shape=4x64 group_size=8 scale.shape=8 zero_point=1 zero_point.shape=4x1");
}

TEST(tasks_share_scales_and_bytes) {
    check_case("quantize shape=333x301 output=s4 dynamic=1");
    check_case("quantize shape=333x301 output=u4 group_size=7 dynamic=1 zero_point=1");
    check_case("quantize shape=333x301 per=axis dynamic=1");
}

TEST(special_values_are_right) {
    check_special_values(37, "quantize shape=9x65 output=u8 per=row dynamic=1 zero_point=1");
    check_special_values(37, "quantize shape=9x65 output=e4m3 per=axis dynamic=1");
}

TEST(empty_tensors_still_have_their_scales) {
    check_case("quantize shape=0x5 per=row dynamic=1");
    check_case("dequantize shape=3x0 dtype=s4 group_size=4");
    check_case("quantize shape=() axis=1 scale.shape=1");
    check_values(PATTERNS({"x", VALUES(0)}), PATTERNS({"dynamic_scale", VALUES(1)}), 0,
                 "quantize shape=3x0 per=row dynamic=1");
}

TEST(bad_calls_are_refused_with_the_rule) {
    assert_refused("quantize shape=4x6 scale.shape=4", "scale's length (4) must be 1, or 6");
    assert_refused("quantize shape=4x6 group_size=4 scale.shape=4x6", "must broadcast to 4x2");
    assert_refused("quantize shape=4x6 group_size=2 axis=2", "axis (2)");
    assert_refused("quantize shape=4 output=f16", "must be s8, u8, s4, u4 or e4m3");
    assert_refused("dequantize shape=4", "the type of x (f32) must be s8");
    assert_refused("quantize shape=4 zero_point=1 zero_point.dtype=u8", "must be that of y (s8)");
    assert_refused("quantize shape=4 output=u8 dynamic=1", "needs a dynamic_zero_point");
    assert_refused("quantize shape=4 output=e4m3 dynamic=1 zero_point=1", "takes no");
    assert_refused("quantize shape=4 dynamic=1 scale.shape=1", "exactly one of scale");
    ops_tensor w = ops_tensor_matrix(OPS_F32, NULL, 8, 8);
    assert_int_equal(ops_quantize_weights(context, &w, 0, &w, &w, NULL), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "group_size (0) must be positive");
}

enum { DEPTH = 80, COLUMNS = 6, GROUP = 32, GROUPS = 3 };

static ops_tensor on_device(ops_dtype dtype, int64_t rows, int64_t cols, const void *values) {
    ops_tensor t = ops_tensor_matrix(dtype, NULL, rows, cols);
    size_t bytes = ops_tensor_bytes(&t, NULL);
    MUST(succeeded(context, ops_malloc(context, bytes, &t.data)));
    MUST(!values || succeeded(context, ops_memcpy(context, t.data, values, bytes)));
    return t;
}

/* The identity matrix times the weights gives them back. */
TEST(quantized_weights_serve_a_gemm_after_they_are_packed_and_freed) {
    static float identity[DEPTH][DEPTH], weights[COLUMNS][DEPTH], result[DEPTH][COLUMNS];
    for (int p = 0; p < DEPTH; p++) {
        identity[p][p] = 1;
        for (int j = 0; j < COLUMNS; j++) /* each group has its own 16 levels, and uses them all */
            weights[j][p] = (float)((p * 7 + j) % 16 - j) * (float)(1 << p / GROUP);
    }
    ops_tensor a = on_device(OPS_F32, DEPTH, DEPTH, identity),
               y = on_device(OPS_F32, DEPTH, COLUMNS, NULL);
    ops_tensor w = ops_tensor_transposed(on_device(OPS_F32, COLUMNS, DEPTH, weights));
    ops_tensor b = ops_tensor_transposed(on_device(OPS_U4, COLUMNS, DEPTH, NULL));
    ops_tensor scales = on_device(OPS_F16, GROUPS, COLUMNS, NULL),
               zeros = on_device(OPS_U4, GROUPS, COLUMNS, NULL);
    MUST(succeeded(context, ops_quantize_weights(context, &w, GROUP, &b, &scales, &zeros)));

    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = &a, gemm.b = &b, gemm.y = &y;
    gemm.group_size = GROUP, gemm.group_scale = &scales, gemm.b_zero_point = &zeros;
    ops_packed *packed;
    MUST(succeeded(context, ops_pack(context, &gemm, &packed)));
    ops_free(context, w.data), ops_free(context, b.data);
    ops_free(context, scales.data), ops_free(context, zeros.data);
    gemm.packed = packed, gemm.b = gemm.group_scale = gemm.b_zero_point = NULL;
    MUST(succeeded(context, ops_gemm(context, &gemm)) &&
         succeeded(context, ops_memcpy(context, result, y.data, sizeof result)) &&
         succeeded(context, ops_synchronize(context)));
    for (int p = 0; p < DEPTH; p++)
        for (int j = 0; j < COLUMNS; j++)
            assert_true(result[p][j] == weights[j][p]);
    ops_packed_destroy(packed);
    ops_free(context, a.data), ops_free(context, y.data);
}
