/* Streams, graphs, memory and errors of a CUDA context. */
#include "tests/gpu.h"

#include <string.h>

GPU_TEST(bad_devices_and_instruction_sets_are_refused) {
    ops_context *other;
    ops_context_options options = test_options();
    options.device_index = 4096;
    assert_int_equal(ops_context_create(&options, &other), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "device_index (4096)");
    options = test_options();
    options.isa = "avx2";
    assert_int_equal(ops_context_create(&options, &other), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "isa (avx2)");
}

GPU_TEST(sm_80_can_be_forced) {
    ops_context_destroy(context);
    ops_context_options options = test_options();
    options.isa = "sm_80";
    MUST(succeeded(NULL, ops_context_create(&options, &context)));
    assert_string_equal(ops_context_isa(context), "sm_80");
    check_case("gemm m=130 n=136 k=264 bias=1 dtype=f16");
    check_case("conv c=16 k=24 in=9x9 kernel=3 dtype=bf16");
    assert_int_equal(ops_set_solver(context, "gemm.wgmma"), OPS_OK);
    workload w;
    make_workload(&w, "gemm m=64 n=64 k=64 dtype=f16");
    assert_int_equal(workload_run(&w), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(context), "Hopper");
    workload_destroy(&w);
}

GPU_TEST(a_failed_allocation_leaves_the_context_usable) {
    void *memory;
    assert_int_equal(ops_malloc(context, (size_t)1 << 50, &memory), OPS_OUT_OF_MEMORY);
    check_case("gemm m=9 n=9 k=9 dtype=f16");
}

GPU_TEST(the_peak_is_measured_for_each_float_type) {
    double f32, tf32, f16;
    MUST(succeeded(context, ops_measure_peak(context, OPS_F32, OPS_MATH_DEFAULT, &f32)) &&
         succeeded(context, ops_measure_peak(context, OPS_F32, OPS_MATH_TF32, &tf32)) &&
         succeeded(context, ops_measure_peak(context, OPS_F16, OPS_MATH_DEFAULT, &f16)));
    assert_true(f32 > 0 && tf32 > 0 && f16 > 0);
    assert_int_equal(ops_measure_peak(context, OPS_BOOL, OPS_MATH_DEFAULT, &f32), OPS_UNSUPPORTED);
}

/* Kernels start before the one ahead of them has ended, and must still see all that it wrote. */
GPU_TEST(calls_in_a_row_see_each_others_results) {
    enum { CALLS = 20 };
    static const char *const solvers[] = {NULL, "gemm.mma", "gemm.few_rows"};
    for (int i = 0; i < LENGTH(solvers); i++) {
        workload w;
        make_workload(&w, "gemm m=%d n=256 k=2048 tb=1 residual=1 residual.inplace=1 dtype=f16",
                      i < 2 ? 200 : 2);
        const ops_tensor *a = tensor_named(&w.before, "a"), *b = tensor_named(&w.before, "b");
        memset(a->data, 0, ops_tensor_bytes(a, NULL));
        memset(tensor_named(&w.before, "y")->data, 0,
               ops_tensor_bytes(tensor_named(&w.before, "y"), NULL));
        for (int64_t row = 0; row < a->shape[0]; row++)
            set_element(a, row * a->shape[1], 1);
        for (int64_t col = 0; col < b->shape[1]; col++)
            set_element(b, col, 1);
        MUST(workload_load(&w) && succeeded(context, ops_set_solver(context, solvers[i])));
        for (int call = 0; call < CALLS; call++)
            MUST(succeeded(context, workload_run(&w)));
        const ops_tensor *y = tensor_named(workload_fetch(&w, true), "y");
        for (int64_t at = 0; at < ops_tensor_elements(y); at++)
            assert_true(get_element(y, at) == CALLS);
        workload_destroy(&w);
    }
}

#ifdef OPS_CUDA
#include <cuda_runtime_api.h>

static void assert_right(workload *w) {
    ops_judge_options options = ops_judge_defaults();
    options.samples = 2000;
    ops_verdict verdict;
    MUST(workload_judge(w, &options, &verdict));
    explain_verdict(&verdict);
    MUST(verdict.passed);
}

/* The capture makes the context's first workspace, which the larger call then outgrows. */
static void replay_after_a_larger_call(cudaStream_t stream, const char *line) {
    workload small, large;
    make_workload(&small, "%s", line);
    make_workload(&large, "gemm m=1025 n=1027 k=1029 dtype=f16");
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    MUST(succeeded(context, workload_run(&small)));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    assert_int_equal(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);

    MUST(succeeded(context, workload_run(&large)));
    assert_right(&large);
    for (int seed = 1; seed <= 2; seed++) {
        MUST(workload_fill(&small, DATA_RANDOM, (uint64_t)seed));
        assert_int_equal(cudaGraphLaunch(replay, stream), cudaSuccess);
        assert_right(&small);
    }
    assert_int_equal(cudaGraphExecDestroy(replay) | cudaGraphDestroy(graph), cudaSuccess);
    workload_destroy(&small);
    workload_destroy(&large);
}

GPU_TEST(a_graph_stays_valid_after_larger_calls) {
    static const char *const lines[] = {
        "gemm m=33 n=35 k=4099 dtype=bf16",
        "conv c=64 k=64 in=14x14 kernel=3 pad=1 layout=nchw packed=0 dtype=f16"};
    cudaStream_t stream;
    assert_int_equal(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    for (int i = 0; i < LENGTH(lines); i++) {
        ops_context_destroy(context);
        ops_context_options options = test_options();
        options.stream = stream;
        MUST(succeeded(NULL, ops_context_create(&options, &context)));
        replay_after_a_larger_call(stream, lines[i]);
    }
    ops_set_stream(context, NULL);
    assert_int_equal(cudaStreamDestroy(stream), cudaSuccess);
}

GPU_TEST(a_cuda_error_becomes_a_status) {
    cudaStream_t stream;
    cudaGraph_t graph;
    assert_int_equal(cudaStreamCreate(&stream), cudaSuccess);
    ops_set_stream(context, stream);
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    assert_int_equal(ops_synchronize(context), OPS_DEVICE_ERROR);
    assert_contains(ops_last_error(context), "cudaErrorStreamCaptureUnsupported");
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    check_case("gemm m=9 n=9 k=9 dtype=f16");
    ops_set_stream(context, NULL);
    assert_int_equal(cudaStreamDestroy(stream), cudaSuccess);
}

GPU_TEST(the_current_device_stays_as_it_was) {
    int count, current;
    assert_int_equal(cudaGetDeviceCount(&count), cudaSuccess);
    if (count < 2)
        skip();
    assert_int_equal(cudaSetDevice(1), cudaSuccess);
    check_case("gemm m=70 n=72 k=264 packed=1 dtype=f16");
    assert_int_equal(cudaGetDevice(&current), cudaSuccess);
    assert_int_equal(current, 1);
    assert_int_equal(cudaSetDevice(0), cudaSuccess);
}
#endif
