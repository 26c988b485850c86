/* A program built with older headers passes shorter structs. Here each one ends at an inaccessible
 * page, so the library can neither read nor write the members that it lacks. */
#include "core/operator.h"
#include "harness/lines.h"
#include "tests/solvers.h"

#include <stdio.h>
#include <string.h>

enum { STEP = sizeof(void *) };

static void *shortened(block *memory, const void *full, size_t size) {
    MUST(block_create(memory, context, PLACE_BEFORE_GUARD, size, 0));
    memcpy(memory->start, full, size);
    *(uint32_t *)memory->start = (uint32_t)size;
    return memory->start;
}

/* Runs a call with each size at which only defaults are cut off, and counts those. */
static bool run_shorter_calls(void *state, const char *line, const char *place) {
    (void)place;
    char example[OPS_LINE_SIZE], expected[OPS_LINE_SIZE], seen[OPS_LINE_SIZE];
    if (sscanf(line, "|%*[^|]| `%4095[^`]`", example) != 1)
        return true;
    workload w;
    call c;
    any_args defaults;
    make_workload(&w, "%s", example);
    const char *args = ops_case_args(w.live.call);
    MUST(read_call(args, &c) == OPS_OK && ops_format(args, expected) == OPS_OK);
    c.op->defaults(&defaults);
    for (size_t size = c.op->args_bytes - STEP;
         memcmp(args + size, (const char *)&defaults + size, STEP) == 0; size -= STEP) {
        block memory;
        const void *older = shortened(&memory, args, size);
        ops_choice choice = ops_choice_defaults();
        ops_judge_options judging = ops_judge_defaults();
        ops_verdict verdict;
        MUST(ops_format(older, seen) == OPS_OK && workload_reset(&w));
        assert_string_equal(seen, expected);
        MUST(succeeded(context, ops_query(context, older, &choice)) &&
             succeeded(context, ops_run(context, older)));
        judging.numerics = choice.numerics;
        MUST(workload_judge(&w, &judging, &verdict) && verdict.passed);
        block_destroy(&memory);
        ++*(int *)state;
    }
    workload_destroy(&w);
    return true;
}

TEST(the_members_that_a_call_lacks_take_their_defaults) {
    int runs = 0;
    MUST(read_lines(CASES_DIR "/../../docs/operators.md", run_shorter_calls, &runs));
    assert_true(runs > 50);
}

TEST(a_shorter_call_packs_and_tunes) {
    workload w;
    block memory;
    ops_packed *packed;
    make_workload(&w, "gemm m=8 n=16 k=32");
    ops_gemm_args *older =
        shortened(&memory, ops_case_args(w.live.call), offsetof(ops_gemm_args, scale));
    ops_context_options options = test_options();
    ops_context *tuner;
    MUST(ops_tuning_cache_create(&options.tuning_cache) == OPS_OK &&
         ops_context_create(&options, &tuner) == OPS_OK);
    assert_int_equal(ops_tune(tuner, older, 1, NULL), OPS_OK);
    assert_int_equal(ops_pack(tuner, older, &packed), OPS_OK);
    older->packed = packed, older->b = NULL;
    assert_int_equal(ops_gemm(tuner, older), OPS_OK);
    ops_verdict verdict;
    ops_judge_options judging = ops_judge_defaults();
    MUST(workload_judge(&w, &judging, &verdict) && verdict.passed);
    ops_packed_destroy(packed);
    ops_context_destroy(tuner);
    ops_tuning_cache_destroy(options.tuning_cache);
    block_destroy(&memory);
    workload_destroy(&w);
}

TEST(the_options_that_a_caller_lacks_take_their_defaults) {
    block memory;
    ops_context *made;
    ops_choice choice = ops_choice_defaults();
    ops_context_options options = ops_context_defaults();
    options.threads = 5;
    const void *older = shortened(&memory, &options, offsetof(ops_context_options, stream));
    assert_int_equal(ops_context_create(older, &made), OPS_OK);
    assert_int_equal(ops_context_threads(made), 5);
    ops_case *large = parse_case("gemm m=512 n=512 k=512");
    assert_int_equal(ops_query(made, ops_case_args(large), &choice), OPS_OK);
    assert_true(choice.workspace_bytes > 0); /* the limit is SIZE_MAX, not 0 */
    ops_case_destroy(large);
    ops_context_destroy(made);
    block_destroy(&memory);
}

TEST(results_are_written_only_as_far_as_the_callers_struct_reaches) {
    workload w;
    block memory[3];
    make_workload(&w, "gemm m=8 n=16 k=32");
    const void *args = ops_case_args(w.live.call);
    ops_choice choice = ops_choice_defaults();
    ops_choice *older = shortened(&memory[0], &choice, offsetof(ops_choice, numerics));
    assert_int_equal(ops_query(context, args, older), OPS_OK);
    assert_int_equal(older->size, offsetof(ops_choice, numerics));
    assert_true(older->estimated_seconds > 0);

    ops_verdict verdict = ops_verdict_defaults();
    ops_judge_options judging = ops_judge_defaults();
    ops_verdict *brief = shortened(&memory[1], &verdict, offsetof(ops_verdict, failed));
    const void *few = shortened(&memory[2], &judging, offsetof(ops_judge_options, numerics));
    assert_int_equal(workload_run(&w), OPS_OK);
    assert_int_equal(ops_judge(args, args, few, brief), OPS_OK);
    assert_true(brief->passed && brief->checked == 128);
    for (int i = 0; i < LENGTH(memory); i++)
        block_destroy(&memory[i]);
    workload_destroy(&w);
}

TEST(a_size_that_cuts_a_member_is_refused) {
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.size -= 4;
    assert_int_equal(ops_gemm(context, &gemm), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "start from its defaults() helper");
    gemm.size = STEP;
    assert_int_equal(ops_gemm(context, &gemm), OPS_INVALID_ARGUMENT);
}
