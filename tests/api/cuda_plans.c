/* What a CUDA context would choose, and with how much workspace. Nothing here needs a GPU. */
#include "harness/case_list.h"
#include "tests/planner.h"

#include <stdlib.h>
#include <string.h>

TEST(without_a_gpu_cuda_is_refused_and_the_cpu_still_serves) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    ops_context_options options = ops_context_defaults();
    options.device = OPS_DEVICE_CUDA;
    ops_context *other;
    assert_int_equal(ops_context_create(&options, &other), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(NULL), "CUDA");
    assert_null(other);
    assert_int_equal(ops_context_create(NULL, &other), OPS_OK);
    ops_context_destroy(other);
}

#ifdef OPS_CUDA
static ops_choice choose(const machine *gpu, size_t workspace_limit, const char *line) {
    ops_context *on = open_planner(gpu, workspace_limit);
    ops_case *parsed = parse_case("%s", line);
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(on, ops_query(on, ops_case_args(parsed), &choice)) ||
         FAILED("%s: %s", line, failure()));
    ops_case_destroy(parsed);
    ops_context_destroy(on);
    return choice;
}

static ops_choice assert_chooses(const machine *gpu, const char *line, const char *name) {
    ops_choice choice = choose(gpu, SIZE_MAX, line);
    MUST(!strcmp(choice.solver, name) || FAILED("%s chooses %s", line, choice.configuration));
    return choice;
}

TEST(each_gpu_gets_its_own_main_loop) {
    const char *gemm = "gemm m=4096 n=4096 k=4096 tb=1 dtype=bf16";
    const char *conv = "conv n=64 c=128 in=28x28 k=128 kernel=3 pad=1 dtype=f16";
    assert_int_equal(assert_chooses(&h100, gemm, "gemm.wgmma").workspace_bytes, 0);
    assert_int_equal(assert_chooses(&a100, gemm, "gemm.mma").workspace_bytes, 0);
    assert_int_equal(assert_chooses(&h100, conv, "conv.wgmma").workspace_bytes, 0);
    assert_int_equal(assert_chooses(&a100, conv, "conv.mma").workspace_bytes, 0);
    assert_chooses(&a100, "gemm m=1 n=14336 k=4096 tb=1 dtype=bf16", "gemm.few_rows");
    assert_chooses(&h100, "conv n=64 c=3 in=224x224 k=64 kernel=7 stride=2 pad=3 dtype=f16",
                   "conv.first_layer");
}

TEST(tf32_is_opt_in) {
    assert_int_equal(
        assert_chooses(&h100, "gemm m=2048 n=2048 k=2048", "gemm.fma").numerics.input_bits, 0);
    assert_int_equal(assert_chooses(&h100, "gemm m=2048 n=2048 k=2048 math=tf32", "gemm.wgmma")
                         .numerics.input_bits,
                     11);
}

TEST(odd_sizes_stay_on_tensor_cores_through_aligned_copies) {
    const char *line = "gemm m=4095 n=4097 k=4093 tb=1 dtype=f16";
    size_t copies = (size_t)(4095 + 4097) * 4096 * 2;
    assert_in_range(assert_chooses(&h100, line, "gemm.wgmma").workspace_bytes, copies,
                    copies + 1024);
    assert_string_equal(choose(&h100, 0, line).solver, "gemm.mma");
}

TEST(channels_first_and_thin_products_are_read_in_place) {
    const char *pointwise = "conv n=32 c=256 in=56x56 k=64 kernel=1 layout=nchw dtype=f16";
    assert_int_equal(assert_chooses(&h100, pointwise, "conv.wgmma").workspace_bytes, 0);
    assert_chooses(&h100, "conv n=32 c=96 in=56x56 k=96 groups=96 kernel=3 layout=nchw",
                   "conv.cuda_planes");
    assert_chooses(&h100, "gemm m=4096 n=1 k=1024", "gemm.few_rows");
    assert_chooses(&h100, "gemm m=16 n=4096 k=4096 tb=1", "gemm.few_rows");
}

TEST(a_small_deep_product_is_split_unless_it_must_be_reproducible) {
    ops_choice split = choose(&h100, SIZE_MAX, "gemm m=64 n=64 k=65536 tb=1 dtype=f16");
    assert_true(split.tasks >= h100.processors / 4);
    assert_true(split.workspace_bytes >= (size_t)split.tasks * 64 * 64 * sizeof(float));
    assert_int_equal(
        choose(&h100, SIZE_MAX, "gemm m=64 n=64 k=65536 tb=1 dtype=f16 reproducible=1").tasks, 1);
}

TEST(every_suite_runs_without_a_workspace) {
    static const char *const suites[] = {CASES_DIR "/cuda-conv.txt", CASES_DIR "/cuda-gemm.txt",
                                         CASES_DIR "/conv-mixed.txt"};
    case_list list = {0};
    for (int i = 0; i < LENGTH(suites); i++)
        MUST(add_case_argument(&list, suites[i]));
    for (size_t i = 0; i < list.count; i++) {
        assert_int_equal(choose(&h100, 0, list.cases[i].line).workspace_bytes, 0);
        assert_int_equal(choose(&a100, 0, list.cases[i].line).workspace_bytes, 0);
    }
    free_case_list(&list);
}
#endif
