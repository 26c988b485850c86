/* The log of calls, and the ranges for profilers. */
#include "tests/scratch.h"
#include "tests/scripted.h"
#include "tests/solvers.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CONV "conv n=1 c=3 in=4x4 k=4 kernel=3x3 pad=1 bias=1 act=relu"

static void run_line(const char *line) {
    workload w;
    make_workload(&w, "%s", line);
    MUST(workload_pack(&w) && succeeded(context, workload_run(&w)));
    workload_destroy(&w);
}

static void start_logging(log_text *log) {
    ops_context_options options = start_script(OPS_TUNE_OFF);
    options.log = collect_log, options.log_state = log;
    open_scripted(&options);
}

TEST(each_call_is_its_case_line_with_the_solver_and_the_time) {
    log_text log = {""};
    start_logging(&log);
    script.seconds[0] = 12.5e-6;
    run_line(CONV);
    script.capturing = true;
    run_line("gemm m=4 n=4 k=4 beta=1");
    assert_string_equal(log.text, CONV " # scripted.many:0, 12.500 us\n"
                                       "gemm m=4 n=4 k=4 beta=1 # scripted.many:0, captured\n");
    assert_int_equal(script.runs[0], 2);
    assert_int_equal(script.timings, 1);
}

TEST(a_failed_call_is_a_comment) {
    log_text log = {""};
    start_logging(&log);
    ops_gemm_args args = ops_gemm_defaults();
    assert_int_equal(ops_gemm(context, &args), OPS_INVALID_ARGUMENT);
    assert_string_equal(log.text, "# failed: gemm: a is required\n");
}

TEST(a_call_runs_inside_a_range_named_by_its_case_line) {
    ops_context_options options = start_script(OPS_TUNE_OFF);
    open_scripted(&options);
    run_line(CONV);
    assert_string_equal(script.label, CONV);
    assert_int_equal(script.open_ranges, 0);
    assert_int_equal(script.timings, 0);
}

TEST(contexts_append_to_the_file_that_the_environment_names) {
    const char *path = scratch_path();
    write_file(path, "# earlier\n");
    setenv("OPS_LOG", path, 1);
    for (int i = 0; i < 2; i++) {
        ops_context_destroy(context);
        assert_int_equal(ops_context_create(NULL, &context), OPS_OK);
        run_line(CONV);
    }
    unsetenv("OPS_LOG");
    assert_contains(file_text(path), "# earlier\n" CONV " # conv.");
    assert_int_equal(count_of(file_text(path), " us\n"), 2);
}

TEST(the_log_can_go_to_standard_error) {
    const char *path = scratch_path();
    pid_t child = fork();
    if (child == 0) {
        setenv("OPS_LOG", "stderr", 1);
        ops_context_destroy(context);
        if (freopen(path, "w", stderr) && ops_context_create(NULL, &context) == OPS_OK)
            run_line(CONV);
        _exit(0);
    }
    assert_int_equal(exit_status_of(child), 0);
    assert_contains(file_text(path), CONV " # conv.");
}

TEST(a_log_that_cannot_be_written_is_named) {
    char path[256];
    snprintf(path, sizeof path, "%s/log", scratch_path());
    setenv("OPS_LOG", path, 1);
    ops_context *other;
    ops_status status = ops_context_create(NULL, &other);
    unsetenv("OPS_LOG");
    assert_int_equal(status, OPS_IO_ERROR);
    assert_contains(ops_last_error(NULL), path);
}
