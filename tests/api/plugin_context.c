/* Contexts that are opened on a plugin. */
#include "tests/support.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* "PATH:ARGUMENT" for a plugin of this build, which has none without the tools. */
static const char *plugin_name(const char *name, const char *argument) {
    static char text[2 * PATH_MAX];
    char program[PATH_MAX] = "";
    assert_true(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    snprintf(text, sizeof text, "%s/../lib*/ops/%s.so", dirname(program), name);
    glob_t found;
    if (glob(text, 0, NULL, &found) != 0)
        skip();
    snprintf(text, sizeof text, "%s:%s", found.gl_pathv[0], argument);
    globfree(&found);
    return text;
}

static ops_context *open_on(const char *backend) {
    ops_context_options options = test_options();
    options.backend = backend;
    ops_context *opened;
    MUST(succeeded(NULL, ops_context_create(&options, &opened)));
    return opened;
}

/* Runs a case, which must go to a solver whose name holds `solver`. Tells whether it was right. */
static bool runs_right(ops_context *on, const char *line, const char *solver) {
    ops_case *model = parse_case("%s", line);
    workload w;
    ops_choice choice = ops_choice_defaults();
    ops_judge_options options = ops_judge_defaults();
    ops_verdict verdict;
    MUST(workload_create(&w, on, model, PLACE_ON_HOST) && workload_fill(&w, DATA_RANDOM, 1) &&
         workload_pack(&w) && succeeded(on, workload_run(&w)) &&
         succeeded(on, ops_query(on, ops_case_args(w.live.call), &choice)));
    assert_contains(choice.solver, solver);
    options.numerics = choice.numerics;
    MUST(workload_judge(&w, &options, &verdict));
    workload_destroy(&w);
    ops_case_destroy(model);
    return verdict.passed;
}

TEST(the_cpu_takes_what_the_plugin_declines) {
    ops_context *on = open_on(plugin_name("example", ""));
    assert_true(runs_right(on, "gemm m=5 n=9 k=13 bias=1", "example"));
    assert_true(runs_right(on, "gemm m=5 n=9 k=13 packed=1", "example"));
    assert_true(runs_right(on, "gemm m=5 n=9 k=13 act=gelu packed=1", "gemm."));
    assert_true(runs_right(on, "conv c=8 k=8 in=9x9 kernel=3", "conv."));
    ops_context_destroy(on);
}

TEST(the_results_are_the_plugins_own) {
    ops_context *on = open_on(plugin_name("wrong", "tail"));
    assert_false(runs_right(on, "gemm m=5 n=9 k=13", "wrong"));
    ops_context_destroy(on);
}

TEST(a_plugin_adds_types_and_declares_its_class) {
    ops_context *on = open_on(plugin_name("wrong", "tf32,declared"));
    assert_true(runs_right(on, "gemm m=5 n=9 k=13", "wrong"));
    assert_true(runs_right(on, "gemm m=5 n=9 k=13 dtype=f16 packed=1", "wrong"));
    ops_context_destroy(on);
}

TEST(the_environment_names_a_plugin_unless_the_options_do) {
    setenv("OPS_BACKEND", plugin_name("example", ""), 1);
    ops_context *unchanged = open_on(NULL), *without = open_on("");
    unsetenv("OPS_BACKEND");
    assert_true(runs_right(unchanged, "gemm m=5 n=9 k=13", "example"));
    assert_true(runs_right(without, "gemm m=5 n=9 k=13", "gemm."));
    ops_context_destroy(unchanged);
    ops_context_destroy(without);
}

TEST(more_shapes_than_are_remembered_stay_right) {
    enum { SHAPES = 300 };
    ops_context *on = open_on(plugin_name("example", ""));
    for (int i = 0; i < 2 * SHAPES; i++) {
        char line[OPS_LINE_SIZE];
        snprintf(line, sizeof line, "gemm m=2 n=3 k=%d", 1 + (i < SHAPES ? i : 2 * SHAPES - i));
        assert_true(runs_right(on, line, "example"));
    }
    ops_context_destroy(on);
}

TEST(a_plugin_sees_no_bad_call_and_its_errors_reach_the_caller) {
    ops_context *on = open_on(plugin_name("wrong", "error"));
    float data[2] = {1, 2};
    ops_tensor in = ops_tensor_matrix(OPS_F32, data, 1, 1), out = in;
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = gemm.b = &in, gemm.y = &out;
    assert_int_equal(ops_gemm(on, &gemm), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(on), "must not overlap");
    out.data = data + 1;
    assert_int_equal(ops_gemm(on, &gemm), OPS_DEVICE_ERROR);
    assert_contains(ops_last_error(on), "gemm: wrong: <the \"chip\"");
    ops_context_destroy(on);
}

TEST(a_plugin_that_cannot_be_opened_is_named) {
    ops_context_options options = test_options();
    ops_context *none;
    options.backend = "/absent/plugin.so";
    assert_int_equal(ops_context_create(&options, &none), OPS_IO_ERROR);
    assert_contains(ops_last_error(NULL), "/absent/plugin.so");
    options.backend = plugin_name("wrong", "nothing");
    assert_int_equal(ops_context_create(&options, &none), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "name a fault");
    assert_null(none);
}
