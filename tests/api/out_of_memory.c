/* Each of the library's allocations fails in turn. The linker sends them here, and LeakSanitizer
 * looks for what a failure leaves behind. */
#include "tests/examples.h"
#include "tests/scratch.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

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

/* Calls `use` with its first allocation failing, then its second, and so on until none does. */
static int fail_in_turn(void (*use)(void *state), void *state) {
    int failing = 0;
    do {
        countdown = ++failing;
        use(state);
    } while (atomic_exchange(&countdown, 0) == 0);
    return failing - 1;
}

/* Judging allocates too, and must neither fail nor count. */
static void assert_right(workload *w, ops_context *own, const void *args) {
    int left = atomic_exchange(&countdown, 0);
    ops_choice choice = ops_choice_defaults();
    MUST(succeeded(own, ops_query(own, args, &choice)) && sample_is_right(w, choice.numerics) &&
         workload_reset(w));
    countdown = left;
}

static void run_from_a_line(void *state) {
    workload *w = state;
    char line[OPS_LINE_SIZE];
    ops_context_options options = test_options();
    ops_context *own;
    ops_case *parsed, *copy, *described;
    ops_packed *packed = NULL;
    options.tune = OPS_TUNE_ON, options.tune_seconds = 1e-4F;
    ops_case_format(w->live.call, line);
    STEP(ops_case_parse(line, &parsed));
    STEP(ops_case_copy(parsed, &copy));
    STEP(ops_case_from_args(ops_case_args(w->live.call), &described));
    STEP(ops_tuning_cache_create(&options.tuning_cache));
    STEP(ops_context_create(&options, &own));
    if (ops_case_wants_packing(copy))
        STEP(ops_pack(own, ops_case_args(described), &packed));
    ops_case_set_packed(described, packed);
    STEP(ops_run(own, ops_case_args(described)));
    assert_right(w, own, ops_case_args(described));
    ops_case_destroy(parsed), ops_case_destroy(copy), ops_case_destroy(described);
    ops_packed_destroy(packed);
    ops_context_destroy(own);
    ops_tuning_cache_destroy(options.tuning_cache);
}

static bool survives(const example *e) {
    workload w;
    make_example(&w, e, 2);
    int failures = fail_in_turn(run_from_a_line, &w);
    workload_destroy(&w);
    return failures > 5 || FAILED("only %d allocations were seen", failures);
}

TEST(every_operator_is_parsed_packed_tuned_and_run_whichever_allocation_fails) {
    check_examples(survives);
}

#define STORED                                                                                     \
    "# libops tuning cache, version 1\n"                                                           \
    "gemm m=1 n=1 k=1 # device=\"another\" isa=neon -> gemm.small:1 (1.0 us; untuned 2.0 us)\n"

/* The variable changes, so that the process's own cache is read anew. */
static void tune_and_store(void *args) {
    static const char *paths[2];
    static int turn;
    for (int i = 0; i < LENGTH(paths); i++)
        write_file(paths[i] = paths[i] ? paths[i] : scratch_path(), STORED);
    const char *path = paths[turn++ % 2], *other = paths[turn % 2];
    setenv("OPS_TUNE_CACHE", path, 1);
    ops_context_options options = test_options();
    ops_context *own;
    ops_tuning_cache *loaded;
    options.tune_seconds = 0.002F;
    STEP(ops_context_create(&options, &own));
    unsetenv("OPS_TUNE_CACHE");
    STEP(ops_tune(own, args, 1, NULL));
    STEP(ops_tuning_cache_save(ops_context_tuning_cache(own), other));
    STEP(ops_tuning_cache_create(&loaded));
    STEP(ops_tuning_cache_load(loaded, other));
    assert_int_equal(ops_tuning_cache_count(ops_context_tuning_cache(own)), 2);
    assert_int_equal(ops_tuning_cache_count(loaded), 2);
    ops_tuning_cache_destroy(loaded);
    ops_context_destroy(own);
}

TEST(no_choice_is_lost_whichever_allocation_fails) {
    ops_case *gemm = parse_case("gemm m=9 n=17 k=64");
    assert_true(fail_in_turn(tune_and_store, (void *)ops_case_args(gemm)) > 20);
    ops_case_destroy(gemm);
}
