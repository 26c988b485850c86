/* What the CPU's cost models choose for the benchmark suites. Nothing is run, so the CPU can be
 * any. */
#include "core/context.h"
#include "harness/case_list.h"
#include "tests/support.h"

#include <stdio.h>

typedef void (*choice_check)(const char *line, const ops_choice *choice, int threads);

typedef struct cpu {
    int lanes, registers;
    int64_t l2_bytes;
} cpu;
static const cpu cpus[] = {{8, 16, 512 << 10}, {16, 32, 2 << 20}};

static void keep_cheapest(void *state, const ops_choice *choice, const char *refusal) {
    ops_choice *best = state;
    if (!refusal && (!best->size || choice->estimated_seconds < best->estimated_seconds))
        *best = *choice;
}

static ops_choice choose(const cpu *on, int threads, const char *line) {
    machine *m = &context->machine;
    m->lanes = on->lanes, m->registers = on->registers, m->l2_bytes = on->l2_bytes;
    m->threads = threads;
    ops_case *parsed = parse_case("%s", line);
    ops_choice best = {0};
    MUST(succeeded(context,
                   ops_list_solvers(context, ops_case_args(parsed), ops_case_wants_packing(parsed),
                                    keep_cheapest, &best)) &&
         best.size);
    ops_case_destroy(parsed);
    return best;
}

static void check_suites(int threads, choice_check check) {
    static const char *const suites[] = {CASES_DIR "/resnet50.txt", CASES_DIR "/mobilenetv2.txt",
                                         CASES_DIR "/conv-mixed.txt", CASES_DIR "/gemm.txt"};
    case_list list = {0};
    for (int i = 0; i < LENGTH(suites); i++)
        MUST(add_case_argument(&list, suites[i]));
    for (const cpu *on = cpus; on < cpus + LENGTH(cpus); on++)
        for (size_t i = 0; i < list.count; i++) {
            ops_choice choice = choose(on, threads, list.cases[i].line);
            check(list.cases[i].line, &choice, threads);
        }
    free_case_list(&list);
}

static void check_scratch(const char *line, const ops_choice *choice, int threads) {
    MUST(choice->workspace_bytes < (size_t)threads * (16 << 20) ||
         FAILED("%s takes %zu bytes", line, choice->workspace_bytes));
}

TEST(scratch_stays_under_sixteen_mebibytes_a_thread) {
    check_suites(1, check_scratch);
    check_suites(2, check_scratch);
}

TEST(plain_weights_are_not_all_transformed_at_once_if_they_are_large) {
    static const char line[] = "conv dir=bwd_data n=16 c=512 in=7x7 k=512 kernel=3 pad=1";
    ops_choice choice = choose(cpus, 2, line);
    assert_string_equal(choice.solver, "conv.winograd");
    check_scratch(line, &choice, 2);
}

/* Work of some 10 us a thread should keep most threads busy to the end. */
static void check_balance(const char *line, const ops_choice *choice, int threads) {
    int64_t rounds = (choice->tasks + threads - 1) / threads;
    double busy = (double)choice->tasks / (double)(rounds * threads);
    MUST(choice->estimated_seconds < 10e-6 || busy >= 0.7 ||
         FAILED("%s has %lld tasks for %d threads", line, (long long)choice->tasks, threads));
}

TEST(work_splits_into_enough_even_tasks_for_many_cores) {
    check_suites(16, check_balance);
    check_suites(64, check_balance);
}

TEST(scratch_does_not_grow_with_the_batch) {
    static const char *const layers[] = {"c=128 in=28x28 k=128 kernel=3 pad=1",
                                         "c=1024 in=14x14 k=256 kernel=1",
                                         "c=3 in=224x224 k=64 kernel=7 stride=2 layout=nchw"};
    for (int i = 0; i < LENGTH(layers); i++) {
        size_t bytes[2];
        for (int large = 0; large <= 1; large++) {
            char line[OPS_LINE_SIZE];
            snprintf(line, sizeof line, "conv n=%d %s", large ? 6400 : 64, layers[i]);
            bytes[large] = choose(cpus, 2, line).workspace_bytes;
        }
        /* Blocks are near-equal parts of the work, so their size varies a little. */
        assert_true(bytes[1] <= bytes[0] + bytes[0] / 8);
    }
}

TEST(tiny_work_enters_no_parallel_region) {
    assert_int_equal(choose(cpus, 2, "gemm m=16 n=16 k=16").workers, 1);
    assert_int_equal(choose(cpus, 2, "conv c=4 k=4 in=4x4 kernel=3").workers, 1);
}
