/* Many contexts at once, with the same packed weights and one tuning cache. They run on a pool of
 * plain threads, which unlike OpenMP's are visible to ThreadSanitizer. */
#include "tests/examples.h"
#include "tests/scratch.h"

#include <pthread.h>

enum { CALLERS = 4, THREADS = 3 };

typedef struct helper {
    pthread_t thread;
    void (*work)(void *state, int worker);
    void *state;
    int index;
} helper;

static void *help(void *state) {
    const helper *h = state;
    h->work(h->state, h->index);
    return NULL;
}

static void run_on_threads(void *pool, int count, void (*work)(void *, int), void *state) {
    (void)pool;
    helper helpers[CALLERS];
    for (int i = 0; i < count; i++) {
        helpers[i] = (helper){.work = work, .state = state, .index = i};
        if (pthread_create(&helpers[i].thread, NULL, help, &helpers[i]) != 0)
            __builtin_trap();
    }
    for (int i = 0; i < count; i++)
        pthread_join(helpers[i].thread, NULL);
}

typedef struct crowd {
    ops_context_options options;
    const ops_case *model;
    const ops_packed *packed;
    const char *path;
    bool right[CALLERS];
} crowd;

/* One seed gives every caller the weights that were packed. */
static bool prepare(workload *w, ops_context **own, const crowd *c) {
    return !ops_context_create(&c->options, own) &&
           workload_create(w, *own, c->model, PLACE_ON_HOST) && workload_fill(w, DATA_RANDOM, 1);
}

static void call(void *state, int index) {
    crowd *c = state;
    ops_context *own;
    workload w = {0};
    ops_choice choice = ops_choice_defaults();
    ops_judge_options judging = ops_judge_defaults();
    ops_verdict verdict;
    bool right = prepare(&w, &own, c);
    if (right) {
        ops_case_set_packed(w.live.call, c->packed);
        const void *args = ops_case_args(w.live.call);
        right = !ops_run(own, args) && !ops_query(own, args, &choice) &&
                !ops_tuning_cache_save(c->options.tuning_cache, c->path) &&
                !ops_tuning_cache_load(c->options.tuning_cache, c->path);
    }
    judging.numerics = choice.numerics, judging.samples = 200;
    c->right[index] = right && workload_judge(&w, &judging, &verdict) && verdict.passed;
    workload_destroy(&w);
    ops_context_destroy(own);
}

TEST(contexts_share_packed_weights_and_a_tuning_cache) {
    static const char *const lines[] = {"gemm m=96 n=96 k=300 bias=1 act=gelu packed=1",
                                        "gemm m=96 n=96 k=256 a.dtype=u8 b.dtype=s8 packed=1",
                                        "gemm m=2 n=1024 k=512 b.dtype=s4 group_size=32 packed=1",
                                        "conv c=16 k=32 in=20x20 kernel=3 pad=1",
                                        "conv c=64 k=64 groups=64 in=30x30 kernel=3 pad=1",
                                        "conv dir=bwd_weights n=2 c=16 k=16 in=20x20 kernel=3",
                                        "batchnorm mode=train shape=8x32x20x20",
                                        "attention heads=4 seq=48 dim=32"};
    crowd c = {.options = test_options(), .path = scratch_path()};
    c.options.threads = THREADS, c.options.parallel_for = run_on_threads;
    c.options.tune = OPS_TUNE_ON, c.options.tune_seconds = 0.05F;
    assert_int_equal(ops_tuning_cache_create(&c.options.tuning_cache), OPS_OK);
    for (int i = 0; i < LENGTH(lines); i++) {
        ops_case *model = parse_case("%s", lines[i]);
        ops_context *packer;
        workload first;
        c.model = model;
        MUST(prepare(&first, &packer, &c) && workload_pack(&first));
        c.packed = first.packed;
        run_on_threads(NULL, CALLERS, call, &c);
        for (int caller = 0; caller < CALLERS; caller++)
            MUST(c.right[caller] || FAILED("%s", lines[i]));
        workload_destroy(&first);
        ops_context_destroy(packer);
        ops_case_destroy(model);
    }
    ops_tuning_cache_destroy(c.options.tuning_cache);
}

static int teams;

static void count_team(void *pool, int count, void (*work)(void *, int), void *state) {
    teams++;
    run_on_threads(pool, count, work, state);
}

static bool runs_in_a_team(void *state) {
    return run_afresh(state, &(ops_numerics){0});
}

/* The batch grows until the work is worth sharing. */
static bool shares_its_work(const example *e) {
    enum { GROWTH = 3, LAST_BATCH = 100000 };
    if (*e->type)
        return true;
    ops_choice choice = ops_choice_defaults();
    int64_t batch = 1;
    while (choice.workers < 2 && batch < LAST_BATCH) {
        ops_case *model = example_case(e, batch = batch * GROWTH + 2);
        MUST(succeeded(context, ops_query(context, ops_case_args(model), &choice)));
        ops_case_destroy(model);
    }
    workload w;
    make_example(&w, e, batch);
    teams = 0;
    bool fine = with_each_solver(w.live.call, runs_in_a_team, &w);
    workload_destroy(&w);
    return fine && (teams > 0 || FAILED("a batch of %lld ran on one thread", (long long)batch));
}

TEST(the_workers_of_every_solver_share_a_call) {
    ops_context_options options = test_options();
    options.threads = THREADS, options.parallel_for = count_team;
    ops_context_destroy(context);
    MUST(succeeded(NULL, ops_context_create(&options, &context)));
    check_examples(shares_its_work);
}
