/* Inside someone else's process: forks, foreign threads and pools, and floating-point modes. */
#include "tests/scratch.h"
#include "tests/solvers.h"

#include <errno.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CALLERS = 4, PATIENCE_SECONDS = 120 };

/* Each is large enough for several workers, as the test of pools shows. */
static const char *const lines[] = {"gemm m=96 n=96 k=96 bias=1 act=gelu",
                                    "conv c=16 k=32 in=20x20 kernel=3 pad=1 act=sigmoid"};

/* It asserts nothing, so any thread or process may call it. Unwritten outputs are NaN. */
static bool computes_right(ops_context *own, const char *line) {
    ops_case *model = NULL;
    workload w = {0};
    ops_choice choice = ops_choice_defaults();
    ops_judge_options judging = ops_judge_defaults();
    ops_verdict verdict;
    bool right = !ops_case_parse(line, &model) && workload_create(&w, own, model, PLACE_ON_HOST) &&
                 workload_fill(&w, DATA_RANDOM, 1) && workload_pack(&w) && !workload_run(&w) &&
                 !ops_query(own, ops_case_args(w.live.call), &choice);
    judging.numerics = choice.numerics;
    right = right && workload_judge(&w, &judging, &verdict) && verdict.passed;
    workload_destroy(&w);
    ops_case_destroy(model);
    return right;
}

static bool works_with(ops_context_options options) {
    ops_context *own;
    bool right = ops_context_create(&options, &own) == OPS_OK;
    for (int i = 0; i < LENGTH(lines); i++)
        right = right && computes_right(own, lines[i]);
    ops_context_destroy(own);
    return right;
}

typedef struct caller {
    pthread_t thread;
    pthread_barrier_t *start;
    ops_context_options options;
    bool right;
} caller;

static void *call_at_the_signal(void *state) {
    caller *c = state;
    pthread_barrier_wait(c->start);
    c->right = works_with(c->options);
    return NULL;
}

static void assert_all_work_at_once(ops_context_options options) {
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, CALLERS);
    caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){.start = &start, .options = options};
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_at_the_signal, &callers[i]),
                         0);
    }
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i].thread, NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < CALLERS; i++)
        assert_true(callers[i].right);
}

/* The first test, so that these are the process's first calls. */
TEST(threads_may_make_their_first_calls_at_the_same_moment) {
    assert_all_work_at_once(test_options());
}

TEST(a_forked_child_can_call_the_library) {
    assert_true(computes_right(context, lines[0])); /* OpenMP has threads from here on */
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        _exit(!(computes_right(context, lines[0]) && works_with(test_options())));
    }
    assert_int_equal(exit_status_of(child), 0);
}

/* From here on, this process gets no new executable memory. */
static bool forbid_executable_memory(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mmap, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}) ==
               0 &&
           mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

TEST(the_library_needs_no_executable_memory) {
    pid_t child = fork();
    if (child == 0)
        _exit(!(forbid_executable_memory() && works_with(test_options())));
    assert_int_equal(exit_status_of(child), 0);
}

TEST(a_callers_parallel_region_can_call_the_library) {
    int levels = omp_get_max_active_levels();
    for (int nested = 1; nested <= 2; nested++) {
        atomic_int right = 0, callers = 0;
        omp_set_max_active_levels(nested);
#pragma omp parallel num_threads(2)
        {
            callers++;
            right += works_with(test_options());
        }
        assert_int_equal(right, callers);
    }
    omp_set_max_active_levels(levels);
}

/* A league's thread_limit sets the same control as OMP_THREAD_LIMIT, which is read only once. */
TEST(a_smaller_team_than_was_asked_for_loses_no_work) {
    ops_context_options options = test_options();
    options.threads = 7;
    for (int limit = 1; limit <= 2; limit++) {
        bool right = false;
#pragma omp teams num_teams(1) thread_limit(limit)
        right = works_with(options);
        assert_true(right);
    }
    omp_set_dynamic(1);
    bool right = works_with(options);
    omp_set_dynamic(0);
    assert_true(right);
}

static void run_backwards(void *pool, int workers, void (*work)(void *state, int worker),
                          void *state) {
    ++*(int *)pool;
    while (workers-- > 0)
        work(state, workers);
}

typedef struct pool_job {
    void (*work)(void *state, int worker);
    void *state;
    int worker;
} pool_job;

static void *do_job(void *state) {
    const pool_job *job = state;
    job->work(job->state, job->worker);
    return NULL;
}

/* The stacks are as small as the header allows, plus the C library's own part. */
static void run_on_new_threads(void *pool, int workers, void (*work)(void *state, int worker),
                               void *state) {
    ++*(int *)pool;
    pthread_attr_t small;
    pthread_attr_init(&small);
#ifndef __SANITIZE_ADDRESS__
    pthread_attr_setstacksize(&small, (96 + 32) << 10);
#endif
    pthread_t threads[CALLERS];
    pool_job jobs[CALLERS];
    for (int i = 0; i < workers; i++) {
        jobs[i] = (pool_job){work, state, i};
        assert_int_equal(pthread_create(&threads[i], &small, do_job, &jobs[i]), 0);
    }
    for (int i = 0; i < workers; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&small);
}

TEST(the_callers_pool_may_run_the_workers_in_any_way) {
    const ops_parallel_for pools[] = {run_backwards, run_on_new_threads};
    for (int i = 0; i < LENGTH(pools); i++) {
        int regions = 0;
        ops_context_options options = test_options();
        options.threads = CALLERS, options.parallel_for = pools[i], options.pool = &regions;
        assert_true(works_with(options));
        assert_true(regions >= LENGTH(lines));
    }
}

/* Rounding, flushing of subnormals and the traps, without the sticky exception flags. */
static unsigned control_bits(void) {
#if defined(__x86_64__)
    return __builtin_ia32_stmxcsr() & ~0x3fU;
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return (unsigned)control;
#else
    return (unsigned)fegetround();
#endif
}

TEST(floating_point_control_bits_stay_as_they_were_on_every_thread) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO};
    unsigned before[LENGTH(modes)] = {0}, after[LENGTH(modes)] = {0};
    assert_int_equal(ops_context_threads(context), LENGTH(modes));
#pragma omp parallel num_threads(LENGTH(modes))
    {
        fesetround(modes[omp_get_thread_num()]);
        before[omp_get_thread_num()] = control_bits();
    }
    for (int i = 0; i < LENGTH(lines); i++) {
        workload w;
        make_workload(&w, "%s", lines[i]);
        MUST(workload_pack(&w) && succeeded(context, workload_run(&w)));
        workload_destroy(&w);
    }
#pragma omp parallel num_threads(LENGTH(modes))
    {
        after[omp_get_thread_num()] = control_bits();
        fesetround(FE_TONEAREST);
    }
    assert_memory_equal(before, after, sizeof before);
}

TEST(the_default_thread_count_honours_the_affinity_mask) {
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    ops_context *own;
    ops_status status = ops_context_create(NULL, &own);
    sched_setaffinity(0, sizeof all, &all);
    assert_int_equal(status, OPS_OK);
    assert_int_equal(ops_context_threads(own), 1);
    ops_context_destroy(own);
}

TEST(threads_may_tune_into_one_cache_at_once) {
    ops_context_options options = test_options();
    options.tune = OPS_TUNE_ON, options.tune_seconds = 0.02F;
    assert_int_equal(ops_tuning_cache_create(&options.tuning_cache), OPS_OK);
    assert_all_work_at_once(options);
    assert_true(ops_tuning_cache_count(options.tuning_cache) >= LENGTH(lines));
    ops_tuning_cache_destroy(options.tuning_cache);
}
