/* A class that a backend declares admits the error that it names, and no other fault. */
#include "tests/solvers.h"

#include <math.h>

typedef enum flaw { UNFUSED, LAST_TERM, SHORT_SUMS, SHORT_FACTORS, ROUGH_TANH, OTHER_GELU } flaw;

static double rounded(ops_dtype dtype, double value) {
    double element;
    ops_element_set(dtype, &element, 0, value);
    return ops_element_get(dtype, &element, 0);
}

static double sum_with(flaw f, const ops_gemm_args *g, int64_t i, int64_t j) {
    int64_t n = g->y->shape[1], k = g->a->shape[1];
    double sum = 0;
    for (int64_t p = 0; p < k - (f == LAST_TERM && j == n - 1); p++) {
        double a = get_element(g->a, i * k + p), b = get_element(g->b, p * n + j);
        sum += f == SHORT_FACTORS ? rounded(OPS_F16, a) * rounded(OPS_F16, b) : a * b;
        sum = f == SHORT_SUMS ? rounded(g->y->dtype, sum) : sum;
    }
    return f == UNFUSED ? rounded(g->y->dtype, sum) : sum;
}

static double gelu_with(flaw f, double x) {
    const double hardware_step = 0x1p-16;
    double t = f == OTHER_GELU ? erf(x / M_SQRT2) : tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    return x / 2 * (1 + (f == ROUGH_TANH ? rint(t / hardware_step) * hardware_step : t));
}

static bool is_right(const ops_gemm_args *g, ops_numerics declared) {
    ops_judge_options options = ops_judge_defaults();
    options.numerics = declared, options.random_data = 1;
    ops_verdict verdict = ops_verdict_defaults();
    MUST(succeeded(NULL, ops_judge(g, g, &options, &verdict)));
    return verdict.passed;
}

static bool passes(const char *keys, flaw f, ops_numerics declared) {
    workload w;
    make_workload(&w, "gemm m=20 n=17 bias=1 %s", keys);
    const ops_gemm_args *g = ops_case_args(w.before.call);
    for (int64_t i = 0; i < ops_tensor_elements(g->y); i++) {
        int64_t column = i % g->y->shape[1];
        double value = sum_with(f, g, i / g->y->shape[1], column) + get_element(g->bias, column);
        set_element(g->y, i, g->act ? gelu_with(f, value) : value);
    }
    bool passed = is_right(g, declared);
    workload_destroy(&w);
    return passed;
}

TEST(an_unfused_epilogue_hides_neither_a_lost_term_nor_short_sums) {
    static const char *const cases[] = {"k=2001 dtype=f16", "k=2001 dtype=bf16"};
    for (int i = 0; i < LENGTH(cases); i++) {
        ops_numerics unfused = {.input_bits = i ? 8 : 11};
        assert_false(passes(cases[i], UNFUSED, (ops_numerics){0}));
        assert_true(passes(cases[i], UNFUSED, unfused));
        assert_false(passes(cases[i], LAST_TERM, unfused));
        assert_false(passes(cases[i], SHORT_SUMS, unfused));
    }
}

TEST(dequantized_weights_may_be_rounded_to_the_declared_bits) {
    workload w;
    make_workload(&w, "gemm m=20 n=17 k=64 group_size=64 weights=s8 dtype=bf16");
    const ops_gemm_args *g = ops_case_args(w.before.call);
    for (int i = 0; i < 20 * 17; i++) {
        double sum = 0, scale = get_element(g->group_scale, i % 17);
        for (int p = 0; p < 64; p++)
            sum += get_element(g->a, i / 17 * 64 + p) *
                   rounded(OPS_BF16, scale * get_element(g->b, p * 17 + i % 17));
        set_element(g->y, i, sum);
    }
    assert_false(is_right(g, (ops_numerics){0}));
    assert_true(is_right(g, (ops_numerics){.input_bits = 8}));
    workload_destroy(&w);
}

TEST(an_approximate_gelu_hides_neither_the_other_gelu_nor_tf32) {
    const char *keys = "k=20 act=gelu_tanh";
    ops_numerics approximate = {.function_bits = 15};
    assert_false(passes(keys, ROUGH_TANH, (ops_numerics){0}));
    assert_true(passes(keys, ROUGH_TANH, approximate));
    assert_false(passes(keys, OTHER_GELU, approximate));
    assert_false(passes(keys, SHORT_FACTORS, approximate));
}
