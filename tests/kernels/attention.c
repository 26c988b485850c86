#include "tests/solvers.h"

#include <ops/attention.h>

#include <float.h>

static const char *const types[] = {"f32", "f16", "bf16"};

TEST(every_block_edge_is_right) {
    static const int queries[] = {1, 2, 7, 17, 33, 65, 130}, keys[] = {1, 9, 32, 128, 131};
    for (int i = 0; i < LENGTH(queries); i++)
        for (int j = 0; j < LENGTH(keys); j++)
            check_case("attention heads=1 seq=%d kv_seq=%d dim=%d v_dim=%d lse=1 causal=%s",
                       queries[i], keys[j], random_between(1, 19), random_between(1, 19),
                       RANDOM_WORD("0", "1", "bottom_right"));
}

TEST(common_head_widths_are_right_in_each_type) {
    for (int type = 0; type < LENGTH(types); type++)
        for (int dim = 64; dim <= 128; dim += 64) {
            check_case("attention heads=2 kv_heads=1 seq=9 kv_seq=70 dim=%d dtype=%s layout=bshd",
                       dim, types[type]);
            check_case("attention n=2 heads=4 kv_heads=1 seq=1 kv_seq=300 dim=%d dtype=%s lse=1 "
                       "key_lengths=1",
                       dim, types[type]);
        }
}

static bool sampled_queries_pass(workload *w, const instance *after, const ops_choice *choice,
                                 void *state) {
    (void)after, (void)state;
    ops_judge_options options = ops_judge_defaults();
    options.numerics = choice->numerics;
    options.samples = 24;
    ops_verdict verdict;
    MUST(workload_judge(w, &options, &verdict));
    if (!verdict.passed)
        explain_verdict(&verdict);
    return verdict.passed;
}

TEST(f32_tiles_are_right_at_their_edges) {
    if (!testing_cuda())
        skip();
    static const char *const variants[] = {
        "seq=129 kv_seq=65 dim=64 lse=1",
        "seq=150 dim=40 v_dim=12 causal=1 layout=bshd",
        "seq=70 kv_seq=30 dim=80 causal=bottom_right lse=1",
        "seq=33 kv_seq=259 dim=4 v_dim=128 key_lengths=1 lse=1",
        "seq=70 kv_seq=130 dim=128 mask=bool",
        "seq=20 kv_seq=200 dim=32 mask=add scale=-0.1 causal=bottom_right"};
    for (int i = 0; i < LENGTH(variants); i++)
        check_case("attention n=2 heads=2 kv_heads=%d %s", 1 + i % 2, variants[i]);
    assert_true(solver_has_run("attention.cuda_f32"));
}

TEST(long_sequences_are_right) {
    static const char *const variants[] = {"seq=256",
                                           "seq=300 causal=1 lse=1",
                                           "seq=130 kv_seq=700 causal=bottom_right layout=bshd",
                                           "seq=400 kv_seq=150 causal=bottom_right lse=1",
                                           "seq=140 kv_seq=390 key_lengths=1",
                                           "seq=70 kv_seq=200 mask=bool",
                                           "seq=70 kv_seq=200 mask=add scale=-0.1"};
    static const int dims[] = {64, 128, 40, 96, 256};
    for (int i = 0; i < LENGTH(variants); i++)
        for (int j = 0; j < (testing_cuda() ? LENGTH(dims) : 1); j++) {
            workload w;
            /* On a GPU, some cases have more tiles than there are processors. */
            make_workload(&w, "attention n=%d heads=2 kv_heads=%d dim=%d dtype=%s %s",
                          testing_cuda() && j == i % 2 ? 70 : 1, 1 + i % 2, dims[j],
                          types[1 + (i + j) % 2], variants[i]);
            for_each_solver(&w, sampled_queries_pass, NULL);
            workload_destroy(&w);
        }
    assert_true(!testing_cuda() || solver_has_run("attention.cuda_mma"));
}

TEST(masks_broadcast) {
    static const char *const shapes[] = {"37x101", "2x1x1x101", "4x37x1", "2x4x37x101"};
    for (int i = 0; i < LENGTH(shapes); i++)
        for (int as_bool = 0; as_bool <= 1; as_bool++)
            check_case("attention n=2 heads=4 kv_heads=2 seq=37 kv_seq=101 dim=8 mask=%s "
                       "mask.shape=%s causal=%d lse=1",
                       as_bool ? "bool" : "add", shapes[i], i % 2);
}

TEST(split_keys_merge) {
    check_case("attention heads=3 kv_heads=1 seq=2 kv_seq=1100 dim=24 causal=bottom_right lse=1");
    check_case("attention n=3 heads=2 seq=1 kv_seq=600 dim=17 key_lengths=1 mask=bool math=strict");
    assert_true(testing_cuda() || solver_has_run("attention.decode"));
}

TEST(any_strides_work) {
    for (int seq = 2; seq < 40; seq += 33)
        check_case("attention heads=2 seq=%d kv_seq=19 dim=10 q.strides=0x1x-20x2 q.offset=1 "
                   "k.strides=0x500x1x20 v.strides=0x0x-13x1 y.strides=0x1x30x-3 lse=1 "
                   "lse.strides=0x1x2",
                   seq);
}

TEST(empty_axes_are_served) {
    check_case("attention heads=2 seq=3 kv_seq=0 dim=8 lse=1");
    check_case("attention heads=2 seq=3 dim=0 v_dim=5");
    check_case("attention heads=2 seq=3 dim=4 v_dim=0 lse=1");
    check_case("attention n=0 heads=2 seq=3 dim=8");
    check_case("attention heads=0 seq=3 dim=8");
}

TEST(a_batch_of_65536_is_served) {
    check_case("attention n=65536 heads=1 seq=1 kv_seq=2 dim=1");
    check_case("rotary n=65536 heads=1 seq=1 dim=2");
}

TEST(random_problems_are_right) {
    for (int i = 0; i < 40; i++) {
        int kv_heads = random_between(1, 2);
        check_case("attention n=%d heads=%d kv_heads=%d seq=%d kv_seq=%d dim=%d causal=%s mask=%s "
                   "key_lengths=%d lse=1 layout=%s math=%s dtype=%s",
                   random_between(1, 2), kv_heads * random_between(1, 3), kv_heads,
                   random_between(1, i % 2 ? 4 : 30), random_between(1, 120),
                   random_between(1, 4) * (i % 3 ? 8 : 5), RANDOM_WORD("0", "1", "bottom_right"),
                   RANDOM_WORD("none", "add", "bool"), random_between(0, 1),
                   RANDOM_WORD("bhsd", "bshd"), RANDOM_WORD("default", "strict"), types[i / 2 % 3]);
    }
}

/* Gives each token of a tensor one value, in all of its columns. */
static void set_tokens(const workload *w, const char *name, const double *values) {
    const ops_tensor *t = tensor_named(&w->before, name);
    for (int64_t i = 0; i < ops_tensor_elements(t); i++)
        set_element(t, i, values[i / t->shape[t->rank - 1]]);
}

static bool tokens_are(workload *w, const instance *after, const ops_choice *choice, void *values) {
    (void)w, (void)choice;
    const ops_tensor *y = tensor_named(after, "y");
    for (int64_t i = 0; i < ops_tensor_elements(y); i++)
        if (get_element(y, i) != ((const double *)values)[i / y->shape[3]])
            return FAILED("element %d of y is %g", (int)i, get_element(y, i));
    return true;
}

static void expect_tokens(workload *w, double *values) {
    MUST(workload_load(w));
    for_each_solver(w, tokens_are, values);
    judge_each_solver(w, false);
    workload_destroy(w);
}

static const int widths[] = {1, 17, 33, 64, 65};

TEST(a_fully_masked_row_is_zero) {
    for (int i = 0; i < 2 * LENGTH(widths); i++) {
        workload w;
        make_workload(&w, "attention heads=1 seq=2 dim=%d lse=1 mask=%s dtype=%s", widths[i / 2],
                      i % 2 ? "bool" : "add", types[i % 3]);
        set_tokens(&w, "q", (double[]){1, 1});
        set_tokens(&w, "k", (double[]){0, 0});
        set_tokens(&w, "v", (double[]){2, 4});
        set_tokens(&w, "mask", i % 2 ? (double[]){1, 0} : (double[]){0, -INFINITY});
        expect_tokens(&w, (double[]){3, 0});
    }
}

TEST(the_caller_anchors_a_causal_mask) {
    for (int i = 0; i < 2 * LENGTH(widths); i++) {
        workload w;
        make_workload(&w, "attention heads=1 seq=1 kv_seq=2 dim=%d causal=%s dtype=%s",
                      widths[i / 2], i % 2 ? "bottom_right" : "1", types[i % 3]);
        set_tokens(&w, "k", (double[]){0, i % 2 ? 0 : NAN});
        set_tokens(&w, "v", (double[]){2, 4});
        expect_tokens(&w, (double[]){i % 2 ? 3 : 2});
    }
}

TEST(keys_past_the_length_are_never_read) {
    for (int i = 0; i < 3 * LENGTH(widths); i++) {
        workload w;
        make_workload(&w, "attention heads=1 seq=1 kv_seq=4 dim=%d key_lengths=1 dtype=%s",
                      widths[i / 3], types[i % 3]);
        set_tokens(&w, "key_lengths", (double[]){2});
        set_tokens(&w, "k", (double[]){0, 0, NAN, NAN});
        set_tokens(&w, "v", (double[]){2, 4, NAN, INFINITY});
        expect_tokens(&w, (double[]){3});
    }
}

TEST(scores_beyond_f16_do_not_overflow) {
    workload w;
    make_workload(&w, "attention heads=1 seq=1 kv_seq=2 dim=64 scale=1 dtype=f16");
    set_tokens(&w, "q", (double[]){64});
    set_tokens(&w, "k", (double[]){64, 65});
    set_tokens(&w, "v", (double[]){2, 4});
    expect_tokens(&w, (double[]){4});
}

TEST(a_nan_reaches_the_queries_that_see_it) {
    for (int type = 0; type < LENGTH(types); type++) {
        workload w;
        make_workload(&w, "attention heads=1 seq=20 dim=64 causal=1 lse=1 dtype=%s", types[type]);
        set_element(tensor_named(&w.before, "k"), 11 * 64, NAN);
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

TEST(a_mask_neither_hides_an_infinite_score_nor_makes_one) {
    for (int type = 0; type < LENGTH(types); type++) {
        workload w;
        make_workload(&w, "attention heads=1 seq=2 dim=64 lse=1 mask=add mask.dtype=f32 dtype=%s",
                      types[type]);
        set_tokens(&w, "q", (double[]){-INFINITY, 1});
        set_tokens(&w, "k", (double[]){1, 1});
        set_tokens(&w, "v", (double[]){2, 4});
        set_tokens(&w, "mask", (double[]){-1, -FLT_MAX});
        expect_tokens(&w, (double[]){0, 3});
    }
}

static bool first_sequence_repeats(workload *w, const instance *after, const ops_choice *choice,
                                   void *state) {
    (void)w, (void)choice;
    double *first = state;
    for (int i = 0; i < 40 * 8; i++) {
        double value = get_element(tensor_named(after, "y"), i);
        if (first[i] != 0 && first[i] != value)
            return FAILED("element %d of y changed from %a to %a", i, first[i], value);
        first[i] = value;
    }
    return true;
}

TEST(reproducible_bits_ignore_the_batch_and_the_configuration) {
    double first[40 * 8] = {0};
    for (int n = 1; n <= 5; n += 4) {
        workload w;
        make_workload(&w,
                      "attention n=%d heads=1 seq=40 kv_seq=210 dim=8 causal=bottom_right "
                      "reproducible=1",
                      n);
        MUST(workload_fill(&w, DATA_RANDOM, 1));
        for_each_solver(&w, first_sequence_repeats, first);
        workload_destroy(&w);
    }
}

TEST(bad_attention_is_refused_by_name) {
    assert_refused("attention heads=6 kv_heads=4 seq=2 dim=8", "k's heads (4) must divide q's (6)");
    assert_refused("attention heads=1 seq=2 dim=8 k.shape=1x1x2x7", "k's shape (1x1x2x7)");
    assert_refused("attention heads=1 seq=2 dim=8 q.shape=2x8", "q (2x8)");
    assert_refused("attention heads=1 seq=2 dim=8 mask.shape=3", "mask's shape (3)");
    assert_refused("attention heads=1 seq=2 dim=8 mask=add mask.dtype=s32",
                   "the type of mask (s32)");
    assert_refused("attention heads=1 seq=2 dim=8 key_lengths.shape=1",
                   "the type of key_lengths (f32)");
    assert_refused("attention heads=1 seq=2 dim=8 scale=inf", "scale (inf)");
}

TEST(rotary_is_right) {
    static const int dims[] = {2, 7, 16, 34, 64, 130};
    for (int i = 0; i < 4 * LENGTH(dims); i++)
        check_exact_case("rotary n=2 heads=3 seq=19 dim=%d interleaved=%d x.inplace=%d dtype=%s "
                         "layout=%s %s",
                         dims[i / 4], i % 2, i / 2 % 2, types[i % 3], RANDOM_WORD("bhsd", "bshd"),
                         RANDOM_WORD("", "positions=1 rows=5", "pairs=1"));
    check_exact_case("rotary heads=2 seq=3 dim=48 pairs=16 dtype=f16 cos.dtype=f32 sin.dtype=f32");
    check_exact_case("rotary n=2 heads=2 seq=3 dim=10 x.strides=1x2x-40x4 y.strides=200x1x50x-2 "
                     "cos.strides=1x3 positions.shape=3 positions.dtype=s32");
}

TEST(a_position_outside_the_tables_gives_nan) {
    workload w;
    make_workload(&w, "rotary heads=1 seq=2 dim=20 pairs=9 positions=1");
    set_element(tensor_named(&w.before, "positions"), 0, -1);
    set_element(tensor_named(&w.before, "positions"), 1, 2);
    MUST(workload_load(&w));
    judge_each_solver(&w, false);
    assert_true(isnan(get_element(tensor_named(workload_fetch(&w, true), "y"), 20)));
    workload_destroy(&w);
    assert_refused("rotary heads=1 seq=4 dim=8 rows=3", "a row for each of the 4 tokens");
    assert_refused("rotary heads=1 seq=4 dim=8 pairs=5", "cos (4x5)");
}
