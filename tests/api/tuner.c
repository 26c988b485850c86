/* What the tuner times, and what it chooses. */
#include "tests/scratch.h"
#include "tests/scripted.h"
#include "tests/solvers.h"

#include <stdlib.h>

#define GEMM "gemm m=8 n=8 k=8"

static void start(ops_tune_mode tune) {
    ops_context_options options = start_script(tune);
    open_scripted(&options);
}

static ops_status tune_line(const char *line, ops_tuning *result) {
    ops_case *parsed = parse_case("%s", line);
    *result = ops_tuning_defaults();
    ops_status status =
        ops_tune(context, ops_case_args(parsed), ops_case_wants_packing(parsed), result);
    ops_case_destroy(parsed);
    return status;
}

TEST(nothing_is_timed_unless_tuning_is_asked_for) {
    start(OPS_TUNE_DEFAULT);
    script.seconds[1] = 1e-4;
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    assert_int_equal(script.timings, 0);
}

TEST(the_environment_turns_tuning_on_unless_an_option_turns_it_off) {
    setenv("OPS_TUNE", "1", 1);
    for (int off = 0; off <= 1; off++) {
        start(off ? OPS_TUNE_OFF : OPS_TUNE_DEFAULT);
        script.seconds[1] = 1e-4;
        assert_string_equal(choice_for(GEMM), off ? "scripted.many:0" : "scripted.many:1");
    }
    setenv("OPS_TUNE", "maybe", 1);
    ops_context *other;
    assert_int_equal(ops_context_create(NULL, &other), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "OPS_TUNE (maybe) must be 0 or 1");
    unsetenv("OPS_TUNE");
}

TEST(the_fastest_candidate_wins_and_is_timed_only_once) {
    start(OPS_TUNE_ON);
    script.seconds[2] = 0.9e-3, script.seconds[5] = 0.6e-3;
    assert_string_equal(choice_for(GEMM), "scripted.many:5");
    script.timings = 0;
    assert_int_equal(ops_set_solver(context, NULL), OPS_OK); /* forgets the plans */
    assert_string_equal(choice_for(GEMM), "scripted.many:5");
    assert_int_equal(script.timings, 0);
}

TEST(the_models_pick_stays_unless_it_clearly_loses) {
    start(OPS_TUNE_ON);
    script.seconds[1] = 0.98e-3;
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
}

TEST(only_the_best_few_are_timed_but_every_solver_is) {
    start(OPS_TUNE_ON);
    script.seconds[15] = 1e-5, script.seconds[19] = 0.9e-3;
    assert_string_equal(choice_for(GEMM), "scripted.other:19");
    assert_int_equal(script.runs[15], 0);
}

TEST(hopeless_candidates_leave_early) {
    start(OPS_TUNE_ON);
    script.seconds[1] = 3e-3;
    choice_for(GEMM);
    assert_in_range(script.runs[1], 1, script.runs[2] / 3);
}

TEST(the_time_budget_limits_the_candidates) {
    start(OPS_TUNE_OFF);
    for (int i = 0; i < SCRIPTED_OFFERS; i++)
        script.seconds[i] = 9; /* a first run and three rounds of three fit 100 s; of four, not */
    ops_tuning result;
    assert_int_equal(tune_line(GEMM, &result), OPS_OK);
    assert_int_equal(result.candidates, 3);

    ops_context_options options = start_script(OPS_TUNE_ON);
    options.tune_seconds = 1e-4F;
    open_scripted(&options);
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    assert_int_equal(tune_line(GEMM, &result), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(context), "time budget");
    assert_int_equal(script.timings, 0);
}

TEST(the_tune_call_reports_and_replaces_the_choice_in_every_context) {
    ops_context_options options = start_script(OPS_TUNE_OFF);
    open_scripted(&options);
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    ops_context *first = context;
    context = NULL;
    open_scripted(&options);
    script.seconds[3] = 0.5e-3;
    ops_tuning result;
    assert_int_equal(tune_line(GEMM, &result), OPS_OK);
    assert_string_equal(result.configuration, "scripted.many:3");
    assert_string_equal(result.model_configuration, "scripted.many:0");
    assert_float_equal(result.seconds, 0.5e-3, 1e-9);
    assert_float_equal(result.model_seconds, 1e-3, 1e-9);
    ops_context_destroy(context);
    context = first;
    assert_string_equal(choice_for(GEMM), "scripted.many:3");
}

TEST(tuning_waits_until_a_capture_has_ended) {
    start(OPS_TUNE_ON);
    script.seconds[1] = 1e-4, script.capturing = true;
    ops_tuning result;
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    assert_int_equal(tune_line(GEMM, &result), OPS_UNSUPPORTED);
    assert_int_equal(script.timings, 0);
    script.capturing = false;
    assert_string_equal(choice_for(GEMM), "scripted.many:1");
}

TEST(packing_tunes_first_and_the_calls_need_no_more) {
    start(OPS_TUNE_ON);
    script.seconds[19] = 1e-4;
    workload w;
    make_workload(&w, GEMM " packed=1");
    MUST(workload_pack(&w));
    script = (struct script){.model = "first"};
    assert_int_equal(workload_run(&w), OPS_OK);
    assert_int_equal(script.runs[19], 1);
    assert_int_equal(script.timings, 0);
    workload_destroy(&w);
}

TEST(a_choice_for_packing_is_not_used_on_weights_packed_otherwise) {
    start(OPS_TUNE_OFF);
    workload w;
    make_workload(&w, GEMM " packed=1");
    MUST(workload_pack(&w));
    script.seconds[19] = 1e-4;
    ops_tuning result;
    assert_int_equal(tune_line(GEMM " packed=1", &result), OPS_OK);
    assert_string_equal(result.configuration, "scripted.other:19");
    script.runs[0] = 0;
    assert_int_equal(workload_run(&w), OPS_OK);
    assert_int_equal(script.runs[0], 1);
    workload_destroy(&w);
}

TEST(a_forced_solver_and_the_workspace_limit_bind_the_tuner) {
    start(OPS_TUNE_ON);
    script.seconds[19] = 1e-4, script.seconds[4] = 0.5e-3;
    assert_int_equal(ops_set_solver(context, "scripted.many:7"), OPS_OK);
    assert_string_equal(choice_for(GEMM), "scripted.many:7");
    assert_int_equal(script.timings, 0);
    assert_int_equal(ops_set_solver(context, NULL), OPS_OK);
    assert_string_equal(choice_for(GEMM), "scripted.other:19");
    ops_set_workspace_limit(context, 0);
    assert_string_equal(choice_for(GEMM), "scripted.many:4");
}

TEST(a_call_that_spans_far_more_than_it_touches_is_not_copied) {
    log_text log = {""};
    ops_context_options options = start_script(OPS_TUNE_ON);
    options.log = collect_log, options.log_state = &log;
    open_scripted(&options);
    assert_string_equal(choice_for(GEMM " a.strides=67108864x1"), "scripted.many:0");
    assert_int_equal(script.timings, 0);
    assert_contains(log.text, "# gemm was not tuned: its tensors span");
}
