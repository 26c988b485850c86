/* The judge's verdicts on results that are made by hand. */
#include "tests/support.h"

#include <math.h>

enum { ROWS = 40, COLS = 50 };

/* y = a * b, where a is a column and b a row of ones. */
static float a[ROWS], b[COLS], y[ROWS][COLS];

static void make_right(float value) {
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLS; j++)
            b[j] = 1, a[i] = y[i][j] = value;
}

static ops_status judge_with(const ops_judge_options *options, ops_verdict *verdict) {
    ops_tensor ta = ops_tensor_matrix(OPS_F32, a, ROWS, 1);
    ops_tensor tb = ops_tensor_matrix(OPS_F32, b, 1, COLS);
    ops_tensor ty = ops_tensor_matrix(OPS_F32, y, ROWS, COLS);
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = &ta, gemm.b = &tb, gemm.y = &ty;
    *verdict = ops_verdict_defaults();
    return ops_judge(&gemm, &gemm, options, verdict);
}

static ops_verdict judge(const ops_judge_options *options) {
    ops_verdict verdict;
    MUST(succeeded(NULL, judge_with(options, &verdict)));
    return verdict;
}

static void assert_near(double value, double expected) {
    assert_true(fabs(value - expected) <= 1e-12 * fabs(expected));
}

TEST(the_measures_follow_their_formulas) {
    make_right(2);
    y[3][4] = 3, y[30][7] = 1.5F;
    ops_verdict v = judge(NULL);
    assert_int_equal(v.failed, 2);
    assert_int_equal(v.worst_index[0], 3);
    assert_int_equal(v.worst_index[1], 4);
    assert_near(v.ulps, 0x1p22);
    assert_near(v.diff1, 1.5 / (2 * ROWS * COLS));
    assert_near(v.nmse, 1.25 / (4 * ROWS * COLS));
    assert_near(v.diff2, sqrt(v.nmse));
    assert_near(v.diff3, 0.5);
}

TEST(special_values_match_only_themselves) {
    const float values[] = {1, NAN, INFINITY, -INFINITY};
    for (int expected = 0; expected < LENGTH(values); expected++)
        for (int actual = 0; actual < LENGTH(values); actual++) {
            make_right(values[expected]);
            y[7][7] = values[actual];
            assert_int_equal(judge(NULL).passed, expected == actual);
        }
}

TEST(the_region_of_wrong_elements_is_the_same_on_any_threads) {
    make_right(2);
    for (int i = 5; i < ROWS; i += 6)
        y[i][COLS - 1] = 0;
    ops_judge_options threaded = ops_judge_defaults();
    threaded.context = context;
    ops_verdict v = judge(NULL), shared = judge(&threaded);
    const int64_t first[] = {5, COLS - 1}, last[] = {35, COLS - 1}, step[] = {6, 0};
    assert_string_equal(v.failed_operand, "y");
    assert_memory_equal(v.failed_first, first, sizeof first);
    assert_memory_equal(v.failed_last, last, sizeof last);
    assert_memory_equal(v.failed_step, step, sizeof step);
    assert_memory_equal(&v, &shared, sizeof v);
}

TEST(a_bias_within_the_bounds_fails_only_on_random_data) {
    make_right(1.5F);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLS; j++)
            y[i][j] -= 0x1p-23F;
    ops_judge_options options = ops_judge_defaults();
    assert_true(judge(&options).passed);
    options.random_data = 1;
    ops_verdict v = judge(&options);
    assert_false(v.passed);
    assert_int_equal(v.failed, 0);
    assert_true(v.bias < -v.bias_limit && v.rms < v.rms_limit);
}

TEST(a_class_that_no_arithmetic_has_is_refused) {
    ops_judge_options options = ops_judge_defaults();
    ops_verdict verdict;
    options.numerics.accumulator_bits = -3;
    assert_int_equal(judge_with(&options, &verdict), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "accumulator_bits (-3) must be from 0 to 53");
}
