/* The types and operands of quantized products, apart from any kernel. */
#include "tests/solvers.h"

#include <math.h>

#define GEMM "gemm m=2 n=3 k=8 "
#define CONV "conv c=2 k=3 in=4x4 kernel=3 "

TEST(half_bytes_lie_low_half_first) {
    uint8_t bytes[2] = {0};
    for (int i = 0; i < 4; i++)
        ops_element_set(OPS_S4, bytes + 1, i - 2, (double[]){1, -2, 9, -20}[i]);
    assert_memory_equal(bytes, "\xe1\x87", 2);
    assert_true(ops_element_get(OPS_S4, bytes, 1) == -2 && ops_element_get(OPS_U4, bytes, 1) == 14);

    size_t before;
    ops_tensor t = ops_tensor_matrix(OPS_U4, NULL, 3, 3);
    assert_int_equal(ops_tensor_bytes(&t, NULL), 5);
    t.strides[0] = -3;
    assert_int_equal(ops_tensor_bytes(&t, &before), 5);
    assert_int_equal(before, 3);
}

TEST(e4m3_rounds_to_even_saturates_and_keeps_nan) {
    static const struct {
        double value;
        uint8_t bits;
    } rows[] = {{1, 0x38},   {1.0625, 0x38}, {1.1875, 0x3a},    {0x1p-9, 0x01}, {0x1p-10, 0x00},
                {448, 0x7e}, {470, 0x7e},    {-INFINITY, 0xfe}, {NAN, 0x7f}};
    uint8_t bits;
    for (int i = 0; i < LENGTH(rows); i++) {
        ops_element_set(OPS_F8_E4M3, &bits, 0, rows[i].value);
        assert_int_equal(bits, rows[i].bits);
    }
    for (int i = 0; i <= UINT8_MAX; i++) {
        ops_element_set(OPS_F8_E4M3, &bits, 0,
                        ops_element_get(OPS_F8_E4M3, &(uint8_t){(uint8_t)i}, 0));
        assert_int_equal(bits, i);
    }
}

TEST(an_unsupported_mix_lists_the_supported_ones) {
    assert_refused(GEMM "dtype=u8 weights=f32",
                   "a (u8) times b (f32) is not supported; these are: "
                   "floats times floats; u8 or s8 times u8 or s8; floats");
    assert_refused(GEMM "group_size=4", "b (f32, with group_scale)");
    assert_refused(CONV "weights=s8", "x (f32) times w (s8) is not supported");
    assert_refused(GEMM "output=s8", "the type of y (s8) must be f32, f16 or bf16");
    assert_refused(GEMM "dtype=u8 bias=1 bias.dtype=s8", "must be f32, f16, bf16 or s32");
    assert_refused(GEMM "dtype=u8 a_zero_point=1 a_zero_point.dtype=s8", "(s8) must be u8");
    assert_refused(GEMM "a_scale=1", "a_scale must be null in float products");
    assert_refused(GEMM "dtype=u8 y_scale=1", "y_scale needs a y of 8 bits (it is f32)");
    assert_refused(GEMM "dtype=u8 output=s32 scale=1", "an s32 y is the sum");
    assert_refused(GEMM "dtype=u8 output=u8 beta=1", "beta (1) must be 0");
    assert_refused("copy shape=4 dtype=s4", "(s4) is only for GEMM");
}

TEST(a_device_without_a_form_lists_its_own) {
    ops_case *c = parse_case(GEMM "dtype=e4m3");
    ops_choice choice = ops_choice_defaults();
    assert_int_equal(ops_query(context, ops_case_args(c), &choice), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(context),
                    "no FP8 product (e4m3 times e4m3); it has these: float, int8");
    ops_case_destroy(c);
}

TEST(scales_and_zero_points_must_fit) {
    assert_refused(GEMM "dtype=u8 a_scale=1 a_scale.shape=2",
                   "a_scale's shape (2) must broadcast to 2x1");
    assert_refused(GEMM "weights=s4 group_size=3 group_scale.shape=2x3", "must broadcast to 3x3");
    assert_refused(GEMM "weights=s4 group_scale.shape=1x3", "group_size (0) must be positive");
    assert_refused(CONV "dtype=u8 x_zero_point.shape=2", "must hold one element");
}

TEST(a_depth_that_could_overflow_is_refused) {
    assert_refused("gemm m=1 n=1 k=65794 dtype=u8", "k (65794) must be at most 65793");
    assert_refused("gemm m=1 n=1 k=131072 dtype=s8", "at most 131071");
    assert_refused("gemm m=1 n=1 k=33026 dtype=s8 a_zero_point=1 b_zero_point=1", "at most 33025");
    assert_refused("conv c=7311 k=2 in=3x3 kernel=3 dtype=u8", "the size of a filter (65799)");
}

TEST(quantized_lines_are_canonical) {
    static const char *const lines[] = {
        GEMM
        "a_scale=row a_zero_point=1 scale=1 bias=1 y_scale=1 y_zero_point=1 output=u8 dtype=u8",
        GEMM "tb=1 group_size=3 b_zero_point=1 weights=u4 dtype=bf16",
        GEMM "a_scale=1 y_scale=1 output=e4m3 dtype=e4m3",
        "conv n=1 c=2 in=4 k=3 kernel=3 x_zero_point=1 w_zero_point=1 weights=u8 dtype=s8",
    };
    for (int i = 0; i < LENGTH(lines); i++) {
        char line[OPS_LINE_SIZE];
        ops_case *c = parse_case("%s", lines[i]);
        ops_case_format(c, line);
        assert_string_equal(line, lines[i]);
        ops_case_destroy(c);
    }
}

/* With one factor of 1 and a zero point of 1, y[0] becomes `y` for a real value of `scale`. */
static bool judge_accepts(float scale, int8_t y) {
    int8_t one = 1, unused = 0;
    ops_tensor factor = ops_tensor_matrix(OPS_S8, &one, 1, 1),
               real = ops_tensor_vector(OPS_F32, &scale, 1);
    ops_tensor was = ops_tensor_matrix(OPS_S8, &unused, 1, 1),
               is = ops_tensor_matrix(OPS_S8, &y, 1, 1);
    ops_gemm_args before = ops_gemm_defaults();
    before.a = before.b = before.y_zero_point = &factor, before.scale = &real, before.y = &was;
    ops_gemm_args after = before;
    after.y = &is;
    ops_verdict verdict = ops_verdict_defaults();
    MUST(succeeded(NULL, ops_judge(&before, &after, NULL, &verdict)));
    return verdict.passed;
}

TEST(the_judge_lets_a_requantized_value_differ_only_near_a_tie) {
    assert_true(judge_accepts(2.49F, 3) && !judge_accepts(2.49F, 4) && !judge_accepts(2.49F, 2));
    assert_true(judge_accepts(2.5000002F, 3) && judge_accepts(2.5000002F, 4));
    assert_true(judge_accepts(3e9F, 127) && !judge_accepts(3e9F, 126));
}
