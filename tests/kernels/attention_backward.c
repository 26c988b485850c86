#include "tests/solvers.h"

#include <ops/attention_backward.h>

#include <float.h>

#define BACKWARD "attention dir=bwd "

static const char *const types[] = {"f32", "f16", "bf16"};

TEST(every_block_edge_is_right) {
    static const int queries[] = {1, 7, 64, 65, 131}, keys[] = {1, 9, 64, 130};
    for (int i = 0; i < LENGTH(queries); i++)
        for (int j = 0; j < LENGTH(keys); j++)
            check_case(BACKWARD "heads=1 seq=%d kv_seq=%d dim=%d v_dim=%d causal=%s", queries[i],
                       keys[j], random_between(1, 19), random_between(1, 19),
                       RANDOM_WORD("0", "1", "bottom_right"));
}

static bool sampled_rows_pass(workload *w, const instance *after, const ops_choice *choice,
                              void *state) {
    (void)after, (void)state;
    ops_judge_options options = ops_judge_defaults();
    options.numerics = choice->numerics;
    options.samples = 16;
    ops_verdict verdict;
    MUST(workload_judge(w, &options, &verdict));
    if (!verdict.passed)
        explain_verdict(&verdict);
    return verdict.passed;
}

TEST(long_sequences_are_right_at_each_width) {
    static const char *const variants[] = {"seq=256",
                                           "seq=300 causal=1 accumulate=1",
                                           "seq=130 kv_seq=700 causal=bottom_right layout=bshd",
                                           "seq=400 kv_seq=150 causal=bottom_right dlse=1",
                                           "seq=140 kv_seq=390 key_lengths=1",
                                           "seq=70 kv_seq=200 mask=bool",
                                           "seq=70 kv_seq=200 mask=add scale=-0.1"};
    static const int dims[] = {64, 128, 40, 96, 256, 168, 300};
    for (int i = 0; i < LENGTH(variants); i++)
        for (int j = 0; j < LENGTH(dims); j++) {
            if ((i + j + 1) % LENGTH(dims) >= (testing_cuda() ? 3 : 1))
                continue;
            workload w;
            make_workload(&w, BACKWARD "n=%d heads=%d kv_heads=%d dim=%d dtype=%s %s",
                          1 + testing_cuda(), 1 + i % 3, i % 2 ? 1 : 1 + i % 3, dims[j],
                          types[1 + (i + j) % 2], variants[i]);
            for_each_solver(&w, sampled_rows_pass, NULL);
            workload_destroy(&w);
        }
    assert_true(!testing_cuda() || solver_has_run("attention.backward_cuda_mma"));
}

TEST(masks_broadcast_and_their_gradients_sum) {
    static const char *const shapes[] = {"67x70",   "2x1x1x70", "2x67x1", "2x2x67x70",
                                         "2x1x1x1", "70",       "()"};
    for (int i = 0; i < LENGTH(shapes); i++) {
        check_case(BACKWARD "n=2 heads=2 kv_heads=1 seq=67 kv_seq=70 dim=8 mask=add dmask=1 "
                            "mask.shape=%s dmask.shape=%s causal=%d key_lengths=%d accumulate=%d "
                            "dtype=%s dq=%d dk=0 dv=%d",
                   shapes[i], shapes[i], i % 2, i % 3 == 1, i / 2 % 2, types[i % 3], i % 2, i < 3);
        check_case(BACKWARD "n=2 heads=2 seq=67 kv_seq=70 dim=8 mask=bool mask.shape=%s dtype=%s",
                   shapes[i], types[(i + 1) % 3]);
    }
}

TEST(each_gradient_is_optional) {
    for (int wanted = 0; wanted < 8; wanted++)
        check_case(BACKWARD "heads=2 seq=19 kv_seq=70 dim=16 v_dim=8 dq=%d dk=%d dv=%d dtype=%s",
                   wanted & 1, wanted >> 1 & 1, wanted >> 2, types[wanted % 3]);
}

TEST(any_strides_work) {
    for (int accumulate = 0; accumulate <= 1; accumulate++)
        check_case(BACKWARD "heads=2 seq=35 kv_seq=19 dim=10 q.strides=0x1x-20x2 q.offset=1 "
                            "k.strides=0x500x1x20 v.strides=0x0x-13x1 y.strides=0x1x30x-3 "
                            "lse.strides=0x1x2 dy.strides=0x0x0x0 dlse=1 dlse.strides=0x-1x3 "
                            "dq.strides=0x1x30x-3 dk.strides=0x500x1x20 dv.strides=0x11x-25x1 "
                            "accumulate=%d",
                   accumulate);
}

TEST(an_empty_sum_still_owes_its_gradient) {
    for (int accumulate = 0; accumulate <= 1; accumulate++) {
        static const char *const sizes[] = {
            "heads=2 seq=3 kv_seq=0 dim=8",       "heads=2 seq=0 kv_seq=3 dim=8",
            "heads=0 kv_heads=2 seq=3 dim=8",     "heads=2 seq=3 dim=0 v_dim=5",
            "heads=2 seq=3 dim=4 v_dim=0 dlse=1", "n=0 heads=2 seq=3 dim=8 mask=add dmask=1"};
        for (int i = 0; i < LENGTH(sizes); i++)
            check_case(BACKWARD "%s accumulate=%d dtype=%s", sizes[i], accumulate,
                       types[accumulate]);
    }
}

TEST(a_batch_of_65536_is_served) {
    check_case(BACKWARD "n=65536 heads=1 seq=1 kv_seq=2 dim=1");
}

TEST(random_problems_are_right) {
    for (int i = 0; i < 30; i++) {
        int kv_heads = random_between(1, 2);
        check_case(BACKWARD "n=%d heads=%d kv_heads=%d seq=%d kv_seq=%d dim=%d causal=%s mask=%s "
                            "key_lengths=%d dlse=%d accumulate=%d layout=%s math=%s dtype=%s",
                   random_between(1, 2), kv_heads * random_between(1, 3), kv_heads,
                   random_between(1, i % 2 ? 4 : 30), random_between(1, 100),
                   random_between(1, 3) * (i % 3 ? 8 : 5), RANDOM_WORD("0", "1", "bottom_right"),
                   RANDOM_WORD("none", "add", "bool"), random_between(0, 1), random_between(0, 1),
                   random_between(0, 1), RANDOM_WORD("bhsd", "bshd"),
                   RANDOM_WORD("default", "default", "strict"), types[i / 2 % 3]);
    }
}

/* A value for each token of a tensor, in all of its columns. */
typedef struct tokens {
    const char *name;
    double values[4];
} tokens;

static int64_t columns_of(const ops_tensor *t) {
    return t->rank % 2 ? 1 : t->shape[t->rank - 1];
}

static bool tokens_are(workload *w, const instance *after, const ops_choice *choice, void *list) {
    (void)w, (void)choice;
    for (const tokens *expected = list; expected->name; expected++) {
        const ops_tensor *t = tensor_named(after, expected->name);
        for (int64_t i = 0; i < ops_tensor_elements(t); i++)
            if (get_element(t, i) != expected->values[i / columns_of(t)])
                return FAILED("element %d of %s is %g", (int)i, expected->name, get_element(t, i));
    }
    return true;
}

/* The inputs leave every visible key a weight of exactly 1. Each list ends with a null name. */
static void expect_tokens(const char *keys, const tokens *inputs, tokens *outputs) {
    static const int widths[] = {1, 17, 33, 64, 65};
    for (int i = 0; i < LENGTH(widths) * LENGTH(types); i++) {
        workload w;
        make_workload(&w, BACKWARD "heads=1 dim=%d scale=1 dlse=1 dtype=%s %s", widths[i / 3],
                      types[i % 3], keys);
        for (const tokens *given = inputs; given->name; given++) {
            const ops_tensor *t = tensor_named(&w.before, given->name);
            for (int64_t j = 0; j < ops_tensor_elements(t); j++)
                set_element(t, j, given->values[j / columns_of(t)]);
        }
        MUST(workload_load(&w));
        for_each_solver(&w, tokens_are, outputs);
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

TEST(a_fully_masked_row_has_no_gradient) {
    expect_tokens("seq=2 kv_seq=1 mask=add dmask=1",
                  (tokens[]){{"q", {0, 5}},
                             {"k", {3}},
                             {"v", {2}},
                             {"y", {2, 0}},
                             {"dy", {4, 7}},
                             {"mask", {0, -INFINITY}},
                             {"lse", {0, -INFINITY}},
                             {"dlse", {2, 9}},
                             {0}},
                  (tokens[]){{"dq", {6, 0}}, {"dk", {0}}, {"dv", {4}}, {"dmask", {2, 0}}, {0}});
}

TEST(the_caller_anchors_a_causal_mask) {
    const tokens inputs[] = {{"q", {1}},  {"k", {0, 0}}, {"v", {2, 2}}, {"y", {2}},
                             {"dy", {4}}, {"lse", {0}},  {"dlse", {3}}, {0}};
    expect_tokens("seq=1 kv_seq=2 causal=1", inputs,
                  (tokens[]){{"dk", {3, 0}}, {"dv", {4, 0}}, {0}});
    expect_tokens("seq=1 kv_seq=2 causal=bottom_right", inputs,
                  (tokens[]){{"dk", {3, 3}}, {"dv", {4, 4}}, {0}});
}

TEST(keys_past_the_length_are_never_read_and_get_zeros) {
    expect_tokens("seq=1 kv_seq=3 key_lengths=1",
                  (tokens[]){{"key_lengths", {1}},
                             {"q", {0}},
                             {"k", {3, NAN, NAN}},
                             {"v", {2, NAN, INFINITY}},
                             {"y", {2}},
                             {"dy", {4}},
                             {"lse", {0}},
                             {"dlse", {2}},
                             {0}},
                  (tokens[]){{"dq", {6}}, {"dk", {0, 0, 0}}, {"dv", {4, 0, 0}}, {0}});
}

TEST(special_values_spread_only_as_far_as_the_header_allows) {
    static const char *const names[] = {"q", "k", "v", "y", "dy"};
    for (int i = 0; i < 2 * LENGTH(names); i++) {
        workload w;
        make_workload(&w, BACKWARD "heads=2 seq=20 dim=16 causal=1 key_lengths=1 dtype=%s",
                      types[i % 3]);
        set_element(tensor_named(&w.before, "key_lengths"), 0, 15);
        set_element(tensor_named(&w.before, names[i / 2]), 11 * 16, i % 2 ? NAN : INFINITY);
        MUST(workload_load(&w));
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

/* Makes y and lse those of the forward call, on the device. */
static void run_forward(workload *w) {
    const ops_attention_backward_args *args = ops_case_args(w->live.call);
    ops_attention_args forward = ops_attention_defaults();
    forward.q = args->q, forward.k = args->k, forward.v = args->v, forward.mask = args->mask;
    forward.y = args->y, forward.lse = args->lse, forward.causal = args->causal;
    MUST(workload_load(w) && succeeded(context, ops_attention(context, &forward)) &&
         instance_copy(&w->before, &w->live, context, false));
}

static bool gradients_are_finite(workload *w, const instance *after, const ops_choice *choice,
                                 void *state) {
    (void)w, (void)choice, (void)state;
    EACH_OPERAND (i, operand, after->call)
        for (int64_t j = 0;
             operand->role != OPS_ROLE_INPUT && j < ops_tensor_elements(operand->tensor); j++)
            if (!isfinite(get_element(operand->tensor, j)))
                return FAILED("element %d of %s is not finite", (int)j, operand->name);
    return true;
}

TEST(the_forward_results_serve_even_if_a_finite_mask_hides_a_whole_row) {
    static const double hiding[] = {-1e4, -1e9, -3.7e12, -FLT_MAX, -INFINITY};
    for (int type = 0; type < LENGTH(types); type++) {
        workload w;
        make_workload(&w,
                      BACKWARD "heads=2 seq=9 kv_seq=40 dim=16 mask=add mask.dtype=f32 dtype=%s",
                      types[type]);
        for (int i = 0; i < 40 * LENGTH(hiding); i++)
            set_element(tensor_named(&w.before, "mask"), i, hiding[i / 40]);
        run_forward(&w);
        for_each_solver(&w, gradients_are_finite, NULL);
        judge_each_solver(&w, false);
        workload_destroy(&w);
    }
}

enum { FIRST_SEQUENCE = 140 * 8 };

static bool first_sequence_repeats(workload *w, const instance *after, const ops_choice *choice,
                                   void *state) {
    (void)w, (void)choice;
    static const char *const names[] = {"dq", "dk", "dv"};
    double *first = state;
    for (int i = 0; i < LENGTH(names) * FIRST_SEQUENCE; i++) {
        const char *name = names[i / FIRST_SEQUENCE];
        double value = get_element(tensor_named(after, name), i % FIRST_SEQUENCE);
        if (first[i] != 0 && first[i] != value)
            return FAILED("an element of %s changed from %a to %a", name, first[i], value);
        first[i] = value;
    }
    return true;
}

TEST(reproducible_bits_ignore_the_batch_and_the_configuration) {
    for (int type = 0; type < 2; type++) {
        double first[3 * FIRST_SEQUENCE] = {0};
        for (int n = 1; n <= 5; n += 4) {
            workload w;
            make_workload(&w,
                          BACKWARD "n=%d heads=2 kv_heads=1 seq=140 kv_seq=210 dim=8 "
                                   "causal=bottom_right reproducible=1 dtype=%s",
                          n, types[type]);
            MUST(workload_fill(&w, DATA_RANDOM, 1));
            for_each_solver(&w, first_sequence_repeats, first);
            workload_destroy(&w);
        }
    }
}

static size_t workspace_of(int seq) {
    ops_case *c = parse_case(BACKWARD "heads=4 seq=%d dim=64 dtype=bf16", seq);
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(context, ops_query(context, ops_case_args(c), &choice)));
    ops_case_destroy(c);
    return choice.workspace_bytes;
}

TEST(the_workspace_is_linear_in_the_sequence) {
    assert_true(workspace_of(1 << 20) <= 17 * workspace_of(1 << 16));
}

TEST(bad_calls_are_refused_by_name) {
    assert_refused(BACKWARD "heads=6 kv_heads=4 seq=2 dim=8", "k's heads (4) must divide q's (6)");
    assert_refused(BACKWARD "heads=1 seq=2 dim=8 dy.shape=1x1x2x7", "dy's shape (1x1x2x7)");
    assert_refused(BACKWARD "heads=2 kv_heads=1 seq=2 dim=8 dk.shape=1x2x2x8", "dk's shape");
    assert_refused(BACKWARD "heads=1 seq=2 dim=8 dv.dtype=s8", "the type of dv (s8)");
    assert_refused(BACKWARD "heads=1 seq=2 dim=8 dmask=1", "dmask (1) needs mask=add");
    assert_refused(BACKWARD "heads=1 seq=2 dim=8 dmask=1 mask=bool", "mask is bool");
}
