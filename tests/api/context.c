/* Contexts: their options, allocators, workspaces and plan caches. */
#include "core/quota.h"
#include "tests/scratch.h"
#include "tests/solvers.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Its weights are packed into the workspace on each call. */
#define NEEDS_WORKSPACE "conv c=32 k=64 in=20x20 kernel=3 pad=1 packed=0"

typedef struct ledger {
    long calls, failing_call, blocks;
    size_t bytes;
} ledger;

static void *counted_allocate(void *state, size_t bytes, size_t alignment) {
    ledger *l = state;
    void *memory;
    if (++l->calls == l->failing_call || posix_memalign(&memory, alignment, bytes))
        return NULL;
    l->blocks++;
    l->bytes += malloc_usable_size(memory);
    return memory;
}

static void counted_release(void *state, void *memory) {
    ledger *l = state;
    l->blocks--;
    l->bytes -= malloc_usable_size(memory);
    free(memory);
}

static ops_context_options counted(ledger *l) {
    ops_context_options options = test_options();
    options.allocator = (ops_allocator){counted_allocate, counted_release, l};
    return options;
}

static void assert_not_created(ops_context_options options, ops_status status, const char *part) {
    ops_context *made = context;
    assert_int_equal(ops_context_create(&options, &made), status);
    assert_null(made);
    assert_contains(ops_last_error(NULL), part);
}

TEST(bad_options_are_named) {
    const ops_context_options good = ops_context_defaults();
    ops_context_options o = {0};
    assert_not_created(o, OPS_INVALID_ARGUMENT, "defaults() helper");
    o = good, o.size += 8;
    assert_not_created(o, OPS_UNSUPPORTED, "newer headers");
    o = good, o.threads = -1;
    assert_not_created(o, OPS_INVALID_ARGUMENT, "context: threads (-1) must be from 0 to 1024");
    o = good, o.device = (ops_device)77;
    assert_not_created(o, OPS_INVALID_ARGUMENT, "device (77)");
    o = good, o.isa = "mmx";
    assert_not_created(o, OPS_INVALID_ARGUMENT, "(mmx) must be one of: portable");
    o = good, o.allocator.allocate = counted_allocate;
    assert_not_created(o, OPS_INVALID_ARGUMENT, "both allocate and release");
    o = good, o.tune = (ops_tune_mode)9;
    assert_not_created(o, OPS_INVALID_ARGUMENT, "tune (9)");
    o = good, o.tune_seconds = -1;
    assert_not_created(o, OPS_INVALID_ARGUMENT, "(-1) must be positive");
}

TEST(null_and_foreign_arguments_are_refused) {
    ops_gemm_args gemm = ops_gemm_defaults();
    ops_args unknown = {sizeof unknown, (ops_kind)999};
    assert_int_equal(ops_context_create(NULL, NULL), OPS_INVALID_ARGUMENT);
    assert_int_equal(ops_gemm(NULL, &gemm), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "context is null");
    assert_int_equal(ops_run(context, NULL), OPS_INVALID_ARGUMENT);
    assert_int_equal(ops_run(context, &unknown), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(context), "unknown kind (999)");
    assert_int_equal(ops_conv(context, (const void *)&gemm), OPS_INVALID_ARGUMENT);
    gemm.size += 8;
    assert_int_equal(ops_gemm(context, &gemm), OPS_UNSUPPORTED);
    ops_context_destroy(NULL);
}

TEST(each_context_keeps_its_own_message) {
    ops_context *other;
    assert_int_equal(ops_context_create(NULL, &other), OPS_OK);
    ops_gemm_args gemm = ops_gemm_defaults();
    ops_conv_args conv = ops_conv_defaults();
    assert_int_equal(ops_gemm(context, &gemm), OPS_INVALID_ARGUMENT);
    assert_int_equal(ops_conv(other, &conv), OPS_INVALID_ARGUMENT);
    assert_string_equal(ops_last_error(context), "gemm: a is required");
    assert_string_equal(ops_last_error(other), "conv: x is required");
    ops_context_destroy(other);
}

static void assert_right(workload *w, ops_context *runner) {
    ops_choice choice = ops_choice_defaults();
    ops_verdict verdict;
    ops_judge_options judging = ops_judge_defaults();
    MUST(succeeded(runner, ops_query(runner, ops_case_args(w->live.call), &choice)));
    judging.numerics = choice.numerics;
    judging.samples = 200;
    MUST(workload_judge(w, &judging, &verdict));
    assert_true(verdict.passed);
}

static size_t workspace_of(ops_context *asked, const workload *w) {
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(asked, ops_query(asked, ops_case_args(w->live.call), &choice)));
    return choice.workspace_bytes;
}

static bool output_is_untouched(const workload *w) {
    const ops_tensor *y = tensor_named(&w->live, "y");
    return !memcmp(y->data, tensor_named(&w->before, "y")->data, ops_tensor_bytes(y, NULL));
}

TEST(a_short_workspace_gives_both_sizes_and_an_exact_one_serves_at_any_address) {
    workload w;
    make_workload(&w, NEEDS_WORKSPACE);
    size_t bytes = workspace_of(context, &w);
    block workspace;
    MUST(bytes > 0 && block_create(&workspace, context, PLACE_BEFORE_GUARD, bytes + 1, 0) &&
         block_poison(&workspace));
    char message[128];
    snprintf(message, sizeof message, "has %zu bytes, but the call needs %zu", bytes - 1, bytes);
    ops_set_workspace(context, workspace.start, bytes - 1);
    assert_int_equal(workload_run(&w), OPS_SHORT_WORKSPACE);
    assert_contains(ops_last_error(context), message);
    assert_true(output_is_untouched(&w));

    ops_set_workspace(context, workspace.start, bytes);
    assert_int_equal(workload_run(&w), OPS_OK);
    assert_right(&w, context);
    block_destroy(&workspace);
    workload_destroy(&w);
}

TEST(a_workspace_limit_is_honoured_down_to_zero) {
    const char *lines[] = {
        NEEDS_WORKSPACE, "conv c=32 k=64 in=20x20 kernel=3 packed=0 layout=nchw groups=4",
        "conv c=32 k=32 in=20x20 kernel=3 groups=32 packed=0",
        "conv c=64 k=64 in=14x14 kernel=3 stride=2 transposed=1", "gemm m=8 n=8 k=30000"};
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        make_workload(&w, "%s", lines[i]);
        for (int shift = 18; shift >= 0; shift -= 6) {
            size_t limit = ((size_t)1 << shift) - 1;
            ops_set_workspace_limit(context, limit);
            MUST(workload_reset(&w) && workload_pack(&w) && succeeded(context, workload_run(&w)));
            assert_in_range(workspace_of(context, &w), 0, limit);
            assert_right(&w, context);
        }
        workload_destroy(&w);
    }
}

TEST(a_cached_call_with_the_callers_workspace_allocates_nothing) {
    ledger l = {0};
    ops_context_options options = counted(&l);
    ops_context *own;
    assert_int_equal(ops_context_create(&options, &own), OPS_OK);
    workload w;
    make_workload(&w, NEEDS_WORKSPACE);
    size_t bytes = workspace_of(own, &w);
    void *workspace = must_allocate(bytes, 1);
    ops_set_workspace(own, workspace, bytes);
    long calls = l.calls;
    assert_int_equal(ops_run(own, ops_case_args(w.live.call)), OPS_OK);
    assert_int_equal(l.calls, calls);
    ops_context_destroy(own);
    free(workspace);
    workload_destroy(&w);
}

/* A step that fails for want of memory changes nothing, and works when it is tried again. */
#define SURVIVES(step)                                                                             \
    do {                                                                                           \
        ops_status status = (step);                                                                \
        assert_true(status == OPS_OK ||                                                            \
                    (status == OPS_OUT_OF_MEMORY && output_is_untouched(w) && (step) == OPS_OK));  \
    } while (0)

static void live_once(workload *w, const ops_context_options *options) {
    ops_context *own;
    ops_packed *packed;
    const void *args = ops_case_args(w->live.call);
    MUST(workload_reset(w));
    SURVIVES(ops_context_create(options, &own));
    SURVIVES(ops_pack(own, args, &packed));
    SURVIVES(ops_run(own, args));
    assert_right(w, own);
    ops_context_destroy(own);
    ops_packed_destroy(packed);
}

TEST(every_allocation_may_fail_and_nothing_leaks) {
    workload w;
    make_workload(&w, "conv c=16 k=16 in=6x6 kernel=3 packed=0");
    for (int tuning = 0; tuning <= 1; tuning++) {
        ledger l = {0};
        do {
            l = (ledger){.failing_call = l.failing_call + 1};
            ops_context_options options = counted(&l);
            options.tune = tuning ? OPS_TUNE_ON : OPS_TUNE_OFF;
            options.tune_seconds = 0.005F;
            assert_int_equal(ops_tuning_cache_create(&options.tuning_cache), OPS_OK);
            live_once(&w, &options);
            ops_tuning_cache_destroy(options.tuning_cache);
            assert_int_equal(l.blocks, 0);
        } while (l.calls >= l.failing_call);
        assert_true(l.failing_call > 5);
    }
    workload_destroy(&w);
}

static void query_gemm(ops_context *asked, int64_t m, int64_t n) {
    ops_tensor a = ops_tensor_matrix(OPS_F32, NULL, m, 1),
               b = ops_tensor_matrix(OPS_F32, NULL, 1, n);
    ops_tensor y = ops_tensor_matrix(OPS_F32, NULL, m, n);
    ops_gemm_args args = ops_gemm_defaults();
    args.a = &a, args.b = &b, args.y = &y;
    ops_choice choice = ops_choice_defaults();
    assert_int_equal(ops_query(asked, &args, &choice), OPS_OK);
}

TEST(a_hundred_thousand_shapes_keep_the_plan_cache_under_four_mebibytes) {
    ledger l = {0};
    ops_context_options options = counted(&l);
    options.device = OPS_DEVICE_REFERENCE; /* its plans are the quickest to make */
    ops_context *own;
    assert_int_equal(ops_context_create(&options, &own), OPS_OK);
    for (int shape = 0; shape < 100000; shape++)
        query_gemm(own, 1 + shape / 400, 1 + shape % 400);
    assert_in_range(l.bytes, 0, 4 << 20);

    /* A network's worth of shapes then stays. */
    long calls = 0;
    for (int pass = 0; pass < 2; pass++) {
        calls = l.calls;
        for (int shape = 0; shape < 100; shape++)
            query_gemm(own, 512 << shape % 10, 64 * (1 + shape / 10));
    }
    assert_int_equal(l.calls, calls);
    ops_context_destroy(own);
    assert_int_equal(l.blocks, 0);
}

static int64_t quota_with(const char *groups, const char *const *files) {
    const char *root = scratch_path();
    char path[256];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    write_file(path, groups);
    for (; *files; files += 2) {
        snprintf(path, sizeof path, "%s/sys/fs/cgroup/%s", root, files[0]);
        write_file(path, files[1]);
    }
    return cgroup_cpu_quota(root);
}
#define QUOTA(groups, ...) quota_with(groups, (const char *[]){__VA_ARGS__, NULL})

TEST(the_cpu_quota_is_the_tightest_of_a_group_and_its_parents_rounded_up) {
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "250000 100000\n"), 3);
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "1000 100000\n"), 1);
    assert_int_equal(QUOTA("0::/a/b\n", "a/b/cpu.max", "max 100000\n", "a/cpu.max",
                           "200000 100000\n", "cpu.max", "800000 100000\n"),
                     2);
    /* A container sees its own group as the root, under the host's name for it. */
    assert_int_equal(QUOTA("5:memory:/x\n4:cpu,cpuacct:/docker/1\n", "cpu,cpuacct/cpu.cfs_quota_us",
                           "400000\n", "cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
                     4);
}

TEST(a_missing_unlimited_or_garbled_quota_limits_nothing) {
    assert_int_equal(cgroup_cpu_quota(scratch_path()), INT64_MAX);
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "max 100000\n"), INT64_MAX);
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "100000\n"), INT64_MAX);
    assert_int_equal(QUOTA("nonsense\n", "cpu.max", "100000 100000\n"), INT64_MAX);
    assert_int_equal(
        QUOTA("1:cpu:/\n", "cpu/cpu.cfs_quota_us", "-1\n", "cpu/cpu.cfs_period_us", "100000\n"),
        INT64_MAX);
}
