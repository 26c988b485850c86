/* Each of the library's allocations fails in turn. The linker sends them here, and LeakSanitizer
 * looks for what a failure leaves behind. */
#include "tests/scratch.h"
#include "tests/solvers.h"

#include <errno.h>
#include <stdatomic.h>

static _Atomic int countdown; /* the allocation that takes it to 0 fails */

static bool must_fail(void) {
    bool fails = countdown > 0 && --countdown == 0;
    if (fails)
        errno = ENOMEM;
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(type, name, failed, parameters, ...)                                                  \
    type __real_##name parameters, __wrap_##name parameters;                                       \
    type __wrap_##name parameters {                                                                \
        return must_fail() ? (failed) : __real_##name(__VA_ARGS__);                                \
    }
#define WRAP_POINTER(name, ...) WRAP(pointer, name, NULL, __VA_ARGS__)
typedef void *pointer;
WRAP_POINTER(malloc, (size_t bytes), bytes)
WRAP_POINTER(calloc, (size_t count, size_t bytes), count, bytes)
WRAP_POINTER(realloc, (void *old, size_t bytes), old, bytes)
WRAP_POINTER(strdup, (const char *text), text)
WRAP(int, posix_memalign, ENOMEM, (void **to, size_t unit, size_t bytes), to, unit, bytes)
/* NOLINTEND(bugprone-reserved-identifier) */

/* A step that runs out of memory says so, and works when it is tried again. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        ops_status status = (call);                                                                \
        assert_int_equal(status == OPS_OUT_OF_MEMORY && countdown == 0 ? (call) : status, OPS_OK); \
    } while (0)

static void use_everything(workload *w, const char *path) {
    ops_context_options options = test_options();
    ops_context *own;
    ops_case *copy;
    ops_packed *packed = NULL;
    const void *args = ops_case_args(w->live.call);
    options.tune = OPS_TUNE_ON, options.tune_seconds = 0.001F;
    STEP(ops_tuning_cache_create(&options.tuning_cache));
    STEP(ops_context_create(&options, &own));
    STEP(ops_case_from_args(args, &copy));
    if (ops_case_wants_packing(w->live.call))
        STEP(ops_pack(own, args, &packed));
    ops_case_set_packed(copy, packed);
    STEP(ops_run(own, ops_case_args(copy)));
    STEP(ops_tuning_cache_save(options.tuning_cache, path));
    STEP(ops_tuning_cache_load(options.tuning_cache, path));
    ops_case_destroy(copy);
    ops_packed_destroy(packed);
    ops_context_destroy(own);
    ops_tuning_cache_destroy(options.tuning_cache);
}

TEST(a_failed_allocation_is_an_error_and_the_next_try_works) {
    static const char *const lines[] = {"gemm m=9 n=17 k=600 packed=1",
                                        "gemm m=2 n=32 k=64 b.dtype=s4 group_size=32 packed=1",
                                        "gemm m=9 n=17 k=32 a.dtype=u8 b.dtype=s8",
                                        "conv c=8 k=8 in=6x6 kernel=3 math=strict packed=0",
                                        "conv dir=bwd_weights c=8 k=8 in=6x6 kernel=3 math=strict",
                                        "batchnorm mode=train shape=4x8x5x5",
                                        "attention heads=2 seq=9 dim=16"};
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        make_workload(&w, "%s", lines[i]);
        const char *path = scratch_path();
        int failing = 0;
        for (bool has_failed = true; has_failed;) {
            ops_judge_options judging = ops_judge_defaults();
            ops_verdict verdict;
            MUST(workload_reset(&w));
            countdown = ++failing;
            use_everything(&w, path);
            has_failed = atomic_exchange(&countdown, 0) == 0;
            MUST(workload_judge(&w, &judging, &verdict) && verdict.passed);
        }
        assert_true(failing > 5);
        workload_destroy(&w);
    }
}
