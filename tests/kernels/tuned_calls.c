/* Tuning and logging with the real solvers, clock and streams. */
#include "tests/scratch.h"
#include "tests/solvers.h"

#include <string.h>

#ifdef OPS_CUDA
#include <cuda_runtime_api.h>
#endif

static log_text the_log;

static void open_tuning_context(void) {
    ops_context_options options = test_options();
    options.tune = OPS_TUNE_ON;
    options.tune_seconds = testing_cuda() ? 2 : 0.05F;
    options.log = collect_log, options.log_state = &the_log;
    the_log.text[0] = '\0';
    MUST(succeeded(NULL, ops_tuning_cache_create(&options.tuning_cache)));
    ops_context_destroy(context);
    MUST(succeeded(NULL, ops_context_create(&options, &context)));
    ops_tuning_cache_destroy(options.tuning_cache);
}

static size_t choices(void) {
    return ops_tuning_cache_count(ops_context_tuning_cache(context));
}

static const char *product_type(void) {
    return testing_cuda() ? "dtype=f16" : "";
}

static void assert_right(workload *w) {
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(context, ops_query(context, ops_case_args(w->live.call), &choice)));
    ops_judge_options judging = ops_judge_defaults();
    judging.numerics = choice.numerics;
    judging.samples = 500;
    ops_verdict verdict;
    MUST(workload_judge(w, &judging, &verdict));
    explain_verdict(&verdict);
    MUST(verdict.passed || FAILED("%s: %s", the_log.text, failure()));
}

TEST(a_tuned_call_takes_effect_exactly_once) {
    const char *lines[] = {
        "gemm m=72 n=64 k=128 beta=1",
        "gemm m=72 n=64 k=128 residual=1 residual.inplace=1 packed=1",
        "gemm m=72 n=64 k=128 a.strides=-128x1 y.offset=1 beta=1",
        "conv c=32 k=32 in=8x8 kernel=3 pad=1 beta=1 bias=1",
        "conv c=32 k=32 in=8x8 kernel=3 pad=1 residual=1 residual.inplace=1 packed=0",
    };
    open_tuning_context();
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        make_workload(&w, "%s %s", lines[i], product_type());
        MUST(workload_pack(&w) && succeeded(context, workload_run(&w)));
        assert_right(&w);
        workload_destroy(&w);
    }
    assert_in_range(choices(), 2, LENGTH(lines));
    assert_int_equal(count_of(the_log.text, " us\n"), LENGTH(lines));
    assert_int_equal(count_of(the_log.text, "\n"), LENGTH(lines));
}

TEST(any_operator_is_tuned_without_a_write_to_the_callers_tensors) {
    const char *lines[] = {
        "act fn=gelu shape=9x65 x.inplace=1",
        "softmax shape=9x65",
        "pool mode=max c=17 in=9x9 kernel=3",
        "attention n=2 heads=2 seq=5 kv_seq=40 dim=64 key_lengths=1",
        "rotary heads=2 seq=5 dim=16 positions=1",
        "gather shape=50x9 indices=7",
    };
    if (testing_cuda())
        return; /* the tuner's part is the same there, and the other tests cover its timing */
    open_tuning_context();
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        make_workload(&w, "%s", lines[i]);
        MUST(succeeded(context, ops_tune(context, ops_case_args(w.live.call), 0, NULL)));
        EACH_OPERAND (j, operand, w.live.call)
            if (operand->same_as < 0)
                assert_memory_equal(w.live.blocks[j].start, w.before.blocks[j].start,
                                    w.live.blocks[j].bytes);
        MUST(succeeded(context, workload_run(&w)));
        assert_right(&w);
        workload_destroy(&w);
    }
    assert_int_equal(choices(), LENGTH(lines));
}

TEST(tuning_leaves_the_callers_workspace_alone) {
    open_tuning_context();
    char workspace[256], untouched[sizeof workspace];
    memset(workspace, 7, sizeof workspace);
    memcpy(untouched, workspace, sizeof workspace);
    ops_set_workspace(context, workspace, sizeof workspace);
    ops_case *parsed =
        parse_case("conv c=32 k=32 in=8x8 kernel=3 pad=1 packed=0 %s", product_type());
    ops_tuning result = ops_tuning_defaults();
    MUST(succeeded(context, ops_tune(context, ops_case_args(parsed), 0, &result)));
    assert_true(result.seconds > 0 && result.seconds <= result.model_seconds);
    assert_memory_equal(workspace, untouched, sizeof workspace);
    ops_case_destroy(parsed);
}

TEST(reproducible_calls_give_the_same_bits_tuned_and_untuned) {
    static char results[2][40 * 48 * 4];
    for (int tuned = 0; tuned <= 1; tuned++) {
        if (tuned)
            open_tuning_context();
        workload w;
        make_workload(&w, "gemm m=40 n=48 k=700 reproducible=1");
        MUST(workload_fill(&w, DATA_RANDOM, 1) && succeeded(context, workload_run(&w)));
        memcpy(results[tuned], tensor_named(workload_fetch(&w, true), "y")->data, sizeof *results);
        workload_destroy(&w);
    }
    assert_memory_equal(results[0], results[1], sizeof *results);
}

#ifdef OPS_CUDA
TEST(nothing_is_timed_while_a_graph_is_captured) {
    if (!testing_cuda())
        return;
    open_tuning_context();
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_int_equal(cudaStreamCreate(&stream), cudaSuccess);
    ops_set_stream(context, stream);
    workload w;
    make_workload(&w, "gemm m=256 n=256 k=256 dtype=f16 beta=1");
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    MUST(succeeded(context, workload_run(&w)));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    assert_int_equal(choices(), 0);
    assert_contains(the_log.text, ", captured\n");

    assert_int_equal(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
    assert_int_equal(cudaGraphLaunch(replay, stream), cudaSuccess);
    assert_right(&w);
    assert_int_equal(choices(), 1);
    workload_destroy(&w);
    ops_set_stream(context, NULL);
    assert_int_equal(
        cudaGraphExecDestroy(replay) | cudaGraphDestroy(graph) | cudaStreamDestroy(stream), 0);
}
#endif
