/* Worked examples of the rules that GEMM and convolution follow, for every solver. */
#include "tests/values.h"

#include <stdlib.h>
#include <string.h>

#define EACH_WIDTH(n)                                                                              \
    for (int each = 0, n; each < REPEAT_COUNTS && (n = repeat_counts[each]); each++)

TEST(f32_means_f32) {
    for (int packed = 0; packed <= 1; packed++) {
        workload w;
        make_workload(&w, "gemm m=64 n=64 k=64 packed=%d", packed);
        for (int i = 0; i < 64 * 64; i++) {
            set_element(tensor_named(&w.before, "a"), i, 1.000244140625);
            set_element(tensor_named(&w.before, "b"), i, i / 64 == i % 64);
        }
        MUST(workload_load(&w));
        judge_each_solver(&w, true);
        workload_destroy(&w);
    }
}

TEST(a_zero_beta_never_reads_the_output) {
    EACH_WIDTH (n)
        check_values(PATTERNS({"a", VALUES(2)}, {"b", VALUES(3)}, {"y", VALUES(NAN)}),
                     PATTERNS({"y", VALUES(6)}), 0, "gemm m=%d n=%d k=1", n, n);
}

TEST(a_zero_alpha_never_reads_the_factors) {
    EACH_WIDTH (n) {
        check_values(PATTERNS({"a", VALUES(NAN)}, {"y", VALUES(5)}), PATTERNS({"y", VALUES(5)}), 0,
                     "gemm m=2 n=%d k=1 alpha=0 beta=1", n);
        check_values(PATTERNS({"x", VALUES(NAN)}, {"y", VALUES(5)}), PATTERNS({"y", VALUES(5)}), 0,
                     "conv c=%d k=%d in=4x4 kernel=3 alpha=0 beta=1", n, n);
    }
}

TEST(an_empty_sum_still_owes_its_output) {
    EACH_WIDTH (n)
        check_values(PATTERNS({"y", VALUES(5)}), PATTERNS({"y", VALUES(10)}), 0,
                     "gemm m=2 n=%d k=0 beta=2", n);
}

TEST(long_sums_are_blocked) {
    /* Added one by one, these terms drift 1e-3 from their sum. */
    for (int m = 1; m <= 9; m += 8)
        check_values(PATTERNS({"a", VALUES(0.1F)}, {"b", VALUES(1)}),
                     PATTERNS({"y", VALUES(0.1F * 0x1p17)}), 2e-5, "gemm m=%d n=3 k=131072", m);
}

TEST(fused_activations_keep_nan_and_do_not_overflow) {
    static const struct {
        const char *act;
        double in, out;
    } rows[] = {{"sigmoid", 100, 1},
                {"tanh", 50, 1},
                {"gelu_tanh", 12, 12},
                {"gelu", -3, -0.00404969},
                {"gelu_tanh", -3, -0.00363739},
                {"clamp", NAN, NAN}};
    EACH_WIDTH (n) {
        check_values(PATTERNS({"a", VALUES(NAN, -1, 2, -INFINITY, INFINITY)}, {"b", VALUES(1)},
                              {"bias", VALUES(0)}),
                     PATTERNS({"y", VALUES(NAN, 0, 2, 0, INFINITY), .hold = n}), 0,
                     "gemm m=5 n=%d k=1 bias=1 act=relu", n);
        check_values(PATTERNS({"x", VALUES(NAN, -1, 2, -INFINITY, INFINITY)}, {"w", VALUES(1)}),
                     PATTERNS({"y", VALUES(NAN, 0, 2, 0, INFINITY)}), 0,
                     "conv c=%d k=%d groups=%d in=5 kernel=1 act=relu", n, n, n);
        for (int i = 0; i < LENGTH(rows); i++)
            check_values(PATTERNS({"a", VALUES(rows[i].in)}, {"b", VALUES(1)}),
                         PATTERNS({"y", VALUES(rows[i].out)}), 1e-4, "gemm m=1 n=%d k=1 act=%s", n,
                         rows[i].act);
    }
}

/* Runs a one-channel example with that channel as many filters, and as a depthwise one. */
static void check_filter(const pattern *given, const pattern *expected, const char *keys) {
    EACH_WIDTH (n) {
        if (!strstr(keys, "transposed") || n == 1)
            check_values(given, expected, 0, "conv c=1 k=%d %s", n, keys);
        check_values(given, expected, 0, "conv c=%d k=%d groups=%d %s", n, n, n, keys);
    }
}

TEST(a_dilation_of_one_is_dense) {
    check_filter(PATTERNS({"x", VALUES(1, 2, 3, 4, 5)}, {"w", VALUES(1, 10)}),
                 PATTERNS({"y", VALUES(31, 42, 53)}), "in=5 kernel=2 dilation=2");
}

TEST(padding_may_be_uneven_or_wider_than_the_kernel) {
    check_filter(PATTERNS({"x", VALUES(1, 2, 3)}, {"w", VALUES(1, 10)}),
                 PATTERNS({"y", VALUES(21, 32, 3)}), "in=3 kernel=2 pad=0 pad_after=1");
    check_filter(PATTERNS({"x", VALUES(5)}, {"w", VALUES(2)}, {"bias", VALUES(1)}),
                 PATTERNS({"y", VALUES(1, 1, 11, 1, 1)}), "in=1 kernel=1 pad=2 bias=1");
}

TEST(a_transposed_convolution_computes_its_output_padding) {
    check_filter(PATTERNS({"x", VALUES(1, 2)}, {"w", VALUES(1, 10, 100)}),
                 PATTERNS({"y", VALUES(10, 102, 20, 200)}),
                 "in=2 kernel=3 stride=2 pad=1 output_pad=1 transposed=1");
}

TEST(a_filter_larger_than_its_padded_input_is_refused) {
    assert_refused("conv c=1 k=1 in=2 kernel=3 stride=2", "larger than the padded input (2)");
}

TEST(strict_math_keeps_small_values_beside_large_ones) {
    check_values(PATTERNS({"x", VALUES(1, 1e8, 1, 1)}, {"w", VALUES(1, 0, 0)}),
                 PATTERNS({"y", VALUES(8, 8e8)}), 1e-6, "conv c=8 k=17 in=4 kernel=3 math=strict");
}

TEST(a_nan_or_an_infinity_never_vanishes) {
    check_special_values(997, "conv c=8 k=9 in=20x20 kernel=3 pad=1 act=relu");
    check_special_values(997, "conv c=8 k=9 in=20x20 kernel=3 stride=2 act=relu");
    check_special_values(97, "conv c=17 k=17 groups=17 in=9x9 kernel=3 pad=1 act=relu");
    check_special_values(97, "conv c=16 k=16 groups=4 in=9x9 kernel=3 pad=1");
}

typedef struct first_item {
    int64_t count;
    double *values; /* from the first run */
} first_item;

static bool matches_first_run(workload *w, const instance *after, const ops_choice *choice,
                              void *state) {
    (void)w, (void)choice;
    first_item *item = state;
    const ops_tensor *y = tensor_named(after, "y");
    if (!item->values) {
        item->count = ops_tensor_elements(y);
        item->values = must_allocate((size_t)item->count, sizeof(double));
        for (int64_t i = 0; i < item->count; i++)
            item->values[i] = get_element(y, i);
    }
    for (int64_t i = 0; i < ops_tensor_elements(y); i++)
        if (get_element(y, i) != item->values[i % item->count])
            return FAILED("y[%lld] differs from the result of the first run", (long long)i);
    return true;
}

/* The same item alone and repeated, plain and packed, with every configuration. */
static void check_reproducible(const char *keys, const char *batch_key, int batch) {
    first_item item = {0};
    for (int run = 0; run < 4; run++) {
        workload w;
        make_workload(&w, "%s %s=%d packed=%d reproducible=1", keys, batch_key, run % 2 ? batch : 1,
                      run / 2);
        EACH_OPERAND (i, operand, w.before.call) {
            int64_t elements = ops_tensor_elements(operand->tensor);
            int64_t period = i == 0 && run % 2 ? elements / batch : elements;
            for (int64_t at = 0; operand->role == OPS_ROLE_INPUT && at < elements; at++)
                set_element(operand->tensor, at,
                            i == 0 && at % period == 0 ? 0x1p24 : sin((double)(at % period + i)));
        }
        MUST(workload_load(&w));
        for_each_solver(&w, matches_first_run, &item);
        workload_destroy(&w);
    }
    free(item.values);
}

TEST(reproducible_math_gives_the_same_bits_for_any_batch_and_configuration) {
    check_reproducible("gemm n=3 k=4", "m", 257);
    check_reproducible("gemm n=35 k=600 bias=1 act=gelu", "m", 50);
    check_reproducible("conv c=33 k=17 in=5x6 kernel=3 pad=1 bias=1 act=relu", "n", 3);
    check_reproducible("conv c=300 k=9 in=1x1 kernel=1 layout=nchw", "n", 30);
    check_reproducible("conv c=17 k=17 groups=17 in=5x9 kernel=3 pad=1", "n", 3);
}
