/* GEMM of float activations and narrow weights. */
#include "tests/gpu.h"
#include "tests/values.h"

#include <string.h>

static const char *const integer_types[] = {"s4", "u4", "s8", "u8"};
static const char *const float_types[] = {"f32", "f16", "bf16"};

static const char *any_float(void) {
    return random_word(float_types, LENGTH(float_types));
}

static const char *any_integer(void) {
    return random_word(integer_types, LENGTH(integer_types));
}

TEST(a_weight_is_its_distance_from_the_zero_point_times_the_scale) {
    /* Two groups of 32: (0 - 8) * 0.5 and (15 - 3) * 0.25, times 1 and 2. */
    for (int i = 0; i < REPEAT_COUNTS; i++) {
        int n = repeat_counts[i];
        check_values(PATTERNS({"a", VALUES(1, 2), 32}, {"b", VALUES(0, 15), 32L * n},
                              {"b_zero_point", VALUES(8, 3), n},
                              {"group_scale", VALUES(0.5, 0.25), n}),
                     PATTERNS({"y", VALUES(64)}), 0,
                     "gemm m=2 n=%d k=64 tb=%d packed=%d weights=u4 group_size=32 b_zero_point=1",
                     n, i % 2, i / 2);
    }
}

TEST(the_widest_differences_are_exact) {
    for (int i = 0; i < LENGTH(float_types); i++) {
        check_values(PATTERNS({"a", VALUES(1)}, {"b", VALUES(-128, 127)},
                              {"b_zero_point", VALUES(127, -128)}, {"group_scale", VALUES(1)}),
                     PATTERNS({"y", VALUES(-8160, 8160)}), 0,
                     "gemm m=1 n=34 k=32 dtype=%s weights=s8 group_size=32 b_zero_point=1",
                     float_types[i]);
    }
}

TEST(weights_at_the_zero_point_add_nothing) {
    check_values(PATTERNS({"a", VALUES(1e8, 0.3, -7)}, {"b", VALUES(9)},
                          {"b_zero_point", VALUES(9)}, {"group_scale", VALUES(0.7)}),
                 PATTERNS({"y", VALUES(0)}), 0,
                 "gemm m=3 n=33 k=96 tb=1 weights=u4 group_size=32 b_zero_point=1");
}

TEST(f32_activations_keep_all_their_bits) {
    check_values(PATTERNS({"a", VALUES(1 + 0x1p-9 + 0x1p-23, 0, 0, 0), 16},
                          {"b", VALUES(1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 17},
                          {"group_scale", VALUES(2)}),
                 PATTERNS({"y", VALUES(2 + 0x1p-8 + 0x1p-22)}), 0,
                 "gemm m=1 n=17 k=64 weights=s4 group_size=32");
}

TEST(infinite_activations_stay_infinite_and_in_their_row) {
    check_values(PATTERNS({"a", VALUES(INFINITY, 1, NAN), 32}, {"b", VALUES(-3)},
                          {"group_scale", VALUES(1)}),
                 PATTERNS({"y", VALUES(-INFINITY, -96, NAN), 17}), 0,
                 "gemm m=3 n=17 k=32 tb=1 weights=s4 group_size=32");
}

TEST(every_mix_of_types_is_right) {
    for (int w = 0; w < LENGTH(integer_types); w++)
        for (int a = 0; a < LENGTH(float_types); a++)
            for (int zero = 0; zero <= 1; zero++)
                check_case("gemm m=%d n=%d k=288 tb=1 packed=%d dtype=%s weights=%s output=%s "
                           "group_size=%d group_scale.dtype=%s b_zero_point=%d",
                           random_between(1, 18), random_between(1, 70), random_between(0, 1),
                           float_types[a], integer_types[w], any_float(), 32 * random_between(1, 4),
                           any_float(), zero);
}

TEST(one_row_takes_runs_of_whole_groups) {
    static const char *const scales[] = {"f32", "f16", "bf16"};
    for (int i = 0; i < 4 * LENGTH(scales); i++)
        check_case("gemm m=1 n=%d k=%d tb=1 packed=%d weights=%s group_size=%d b_zero_point=%d "
                   "group_scale.dtype=%s",
                   random_between(64, 140), random_between(300, 1200), i / 2 % 2,
                   i % 2 ? "u4" : "s4", 8 * random_between(1, 9), i % 2, scales[i / 4]);
}

TEST(rows_and_columns_end_anywhere) {
    static const int rows[] = {1, 2, 3, 4, 5, 8, 9, 16, 17, 50};
    static const int cols[] = {1, 7, 16, 33, 64, 65, 129, 200};
    for (int i = 0; i < LENGTH(rows) * 2; i++)
        check_exact_case("gemm m=%d n=%d k=64 tb=%d packed=%d dtype=%s weights=%s group_size=32 "
                         "b_zero_point=%d",
                         rows[i / 2], cols[i % LENGTH(cols)], random_between(0, 1), i % 2,
                         any_float(), any_integer(), random_between(0, 1));
}

TEST(groups_have_any_size) {
    static const int sizes[] = {1, 3, 8, 12, 16, 50, 96, 160, 320, 1000};
    for (int i = 0; i < LENGTH(sizes) * 2; i++)
        check_case("gemm m=%d n=19 k=%d tb=%d packed=%d dtype=%s weights=%s group_size=%d "
                   "b_zero_point=%d",
                   random_between(1, 6), i % 2 ? 352 : random_between(1, 340), random_between(0, 1),
                   random_between(0, 1), any_float(), any_integer(), sizes[i / 2],
                   random_between(0, 1));
}

TEST(deep_sums_are_right) {
    check_case("gemm m=2 n=35 k=9000 tb=1 weights=u4 group_size=48 b_zero_point=1");
    check_case("gemm m=9 n=17 k=4384 packed=1 dtype=bf16 weights=s4 group_size=128 bias=1");
    check_case("gemm m=1 n=140 k=2336 tb=1 dtype=f16 weights=s8 scale=1 b_zero_point=1");
    check_case("gemm m=1 n=300 k=1100 weights=s8 scale=1");
}

TEST(zero_points_may_be_floats) {
    for (int i = 0; i < LENGTH(float_types) * 2; i++)
        check_case("gemm m=3 n=37 k=96 tb=%d packed=%d weights=%s group_size=32 b_zero_point=1 "
                   "b_zero_point.dtype=%s",
                   random_between(0, 1), i % 2, any_integer(), float_types[i / 2]);
}

TEST(half_precision_weights_are_right) {
    for (int i = 0; i < 8; i++) {
        const char *type = float_types[1 + i % 2];
        check_case("gemm m=%d n=45 k=70 tb=%d packed=%d dtype=%s weights=%s group_size=32", 1 + i,
                   i / 2 % 2, i / 4, any_float(), type);
        check_case("gemm m=%d n=45 k=300 tb=%d packed=%d dtype=%s weights=%s bias=1", 1 + i,
                   i / 2 % 2, i / 4, any_float(), type);
    }
}

TEST(layouts_and_batches_are_right) {
    static const char *const layouts[] = {
        "ta=1",
        "a.offset=1 b.offset=3 y.offset=1 group_scale.offset=1",
        "b.strides=1x67",
        "b.strides=-1x96 a.strides=-72x1",
        "b.strides=75x2 y.strides=1x5",
        "b.strides=38x1 b_zero_point.strides=1x3",
        "group_scale.shape=1 b_zero_point.shape=2x1",
        "group_scale.shape=36 b_zero_point.shape=()",
        "batch=3 tb=1",
        "batch=2x3 b.shape=3x64x36 group_scale.shape=2x36 b_zero_point.shape=3x2x36",
        "batch=3 b.shape=64x36 group_scale.shape=2x36 b_zero_point.shape=2x36",
        "batch=2 tb=1 a.shape=5x64"};
    for (int i = 0; i < LENGTH(layouts) * 2; i++)
        check_case(
            "gemm m=5 n=36 k=64 dtype=%s weights=%s packed=%d group_size=32 b_zero_point=1 %s",
            any_float(), integer_types[i % 2 * 2 + random_between(0, 1)], random_between(0, 1),
            layouts[i / 2]);
}

TEST(the_epilogue_is_fused) {
    static const char *const epilogues[] = {
        "bias=1 act=gelu", "alpha=0.5 beta=2 scale=1", "residual=1 residual.inplace=1 act=relu",
        "residual=1 residual_mode=mul_after act=silu", "alpha=0 beta=1 bias=1"};
    for (int i = 0; i < LENGTH(epilogues) * 2; i++)
        check_case("gemm m=%d n=41 k=544 tb=1 packed=%d dtype=%s weights=s4 group_size=64 %s",
                   random_between(1, 12), i % 2, any_float(), epilogues[i / 2]);
    check_case("gemm m=3 n=41 k=0 weights=s4 group_size=64 bias=1 packed=1");
    check_case("gemm m=0 n=41 k=64 weights=s4 group_size=64 packed=1");
}

static void assert_runs_right(workload *w) {
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(context, ops_query(context, ops_case_args(w->live.call), &choice)) &&
         succeeded(context, workload_run(w)));
    ops_judge_options options = ops_judge_defaults();
    options.numerics = choice.numerics;
    ops_verdict verdict;
    MUST(workload_judge(w, &options, &verdict));
    explain_verdict(&verdict);
    MUST(verdict.passed);
}

TEST(weights_packed_for_one_row_serve_many) {
    static const char *const kinds[] = {"weights=u4 group_size=32 b_zero_point=1", "weights=f16"};
    for (int i = 0; i < LENGTH(kinds); i++) {
        workload w;
        make_workload(&w, "gemm m=20 n=384 k=1024 tb=1 %s", kinds[i]);
        ops_gemm_args one_row = *(const ops_gemm_args *)ops_case_args(w.live.call);
        ops_tensor a = *one_row.a, y = *one_row.y;
        a.shape[0] = y.shape[0] = 1, one_row.a = &a, one_row.y = &y;
        MUST(succeeded(context, ops_pack(context, &one_row, &w.packed)));
        /* They stay narrow. */
        assert_true(ops_packed_bytes(w.packed) < ops_tensor_bytes(one_row.b, NULL) * 3 / 2);
        ops_case_set_packed(w.live.call, w.packed);
        assert_runs_right(&w);
        workload_destroy(&w);
    }
}

TEST(packed_weights_refuse_other_parameters) {
    workload w;
    make_workload(&w, "gemm m=2 n=8 k=64 weights=s4 group_size=32 packed=1");
    MUST(workload_pack(&w));
    ops_gemm_args args = *(const ops_gemm_args *)ops_case_args(w.live.call);
    args.group_size = 48;
    assert_int_equal(ops_gemm(context, &args), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "other groups");
    args.group_size = 32, args.b_zero_point = args.group_scale;
    assert_int_equal(ops_gemm(context, &args), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "b_zero_point must be null");
    workload_destroy(&w);
}

TEST(tuning_and_a_workspace_limit_of_0_work) {
    for (int i = 0; i < 4; i++) {
        workload w;
        make_workload(&w,
                      "gemm m=%d n=70 k=512 tb=1 weights=u4 group_size=32 b_zero_point=1 packed=%d",
                      i / 2 ? 40 : 2, i % 2);
        ops_set_workspace_limit(context, i / 2 ? 0 : SIZE_MAX);
        MUST(i / 2 ||
             succeeded(context, ops_tune(context, ops_case_args(w.live.call), i % 2, NULL)));
        MUST(workload_pack(&w));
        assert_runs_right(&w);
        workload_destroy(&w);
    }
}

enum { REPEATED_COLUMNS = 37 };

/* NaN in `state` stands for no result yet. */
static bool first_row_is_the_same(workload *w, const instance *after, const ops_choice *choice,
                                  void *state) {
    (void)w, (void)choice;
    double *first = state;
    for (int j = 0; j < REPEATED_COLUMNS; j++) {
        double y = get_element(tensor_named(after, "y"), j);
        if (!isnan(first[j]) && y != first[j])
            return FAILED("y[0, %d] is %a, but was %a", j, y, first[j]);
        first[j] = y;
    }
    return true;
}

TEST(reproducible_math_gives_the_same_bits_for_any_rows) {
    double first[REPEATED_COLUMNS];
    for (int j = 0; j < REPEATED_COLUMNS; j++)
        first[j] = NAN;
    for (int run = 0; run < 4; run++) {
        workload w;
        make_workload(&w,
                      "gemm m=%d n=%d k=640 tb=1 packed=%d weights=s4 group_size=64 reproducible=1 "
                      "a.strides=641x1",
                      run % 2 ? 30 : 1, REPEATED_COLUMNS, run / 2);
        EACH_OPERAND (i, operand, w.before.call)
            for (int64_t at = 0;
                 operand->role == OPS_ROLE_INPUT && at < ops_tensor_elements(operand->tensor); at++)
                set_element(operand->tensor, at, 7 * sin((double)(at + i)));
        MUST(workload_load(&w));
        for_each_solver(&w, first_row_is_the_same, first);
        workload_destroy(&w);
    }
}

GPU_TEST(the_ring_of_stages_turns_many_times) {
    check_case("gemm m=16 n=300 k=4128 tb=1 packed=1 dtype=bf16 weights=u4 group_size=128 "
               "b_zero_point=1");
    check_case("gemm m=3 n=130 k=3104 tb=1 batch=2 weights=u8 group_size=32 b_zero_point=1");
    assert_true(solver_has_run("gemm.narrow_mma") && solver_has_run("gemm.dequantized_mma"));
}

GPU_TEST(many_rows_dequantize_in_registers) {
    static const char *const calls[] = {
        "m=33 n=130 k=2176 dtype=f16 weights=u4 group_size=32 b_zero_point=1 packed=1",
        "m=300 n=200 k=1152 dtype=bf16 weights=s4 group_size=128 bias=1 act=silu",
        "m=70 n=67 k=1280 dtype=bf16 weights=u8 group_size=96 b_zero_point=1 group_scale.dtype=f32",
        "m=130 n=64 k=384 dtype=f16 weights=s8 scale=1 residual=1 a.offset=1",
        "m=20 n=40 k=640 dtype=bf16 weights=s4 group_size=64 group_scale.dtype=f16 packed=1"};
    for (int i = 0; i < LENGTH(calls); i++)
        check_case("gemm tb=1 %s", calls[i]);
    assert_int_equal(solver_has_run("gemm.narrow_wgmma"),
                     !strcmp(ops_context_isa(context), "sm_90"));
}
