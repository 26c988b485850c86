/* The rules that hold for every operator, on each example and with each solver. */
#include "tests/examples.h"
#include "tests/gpu.h"

#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 3, CALLERS = 3, MAX_EXAMPLES = 256, MAX_SOLVERS = 128 };

static bool is_right_with_each_solver(workload *w) {
    return with_each_solver(w->live.call, runs_right, w);
}

static ops_case *models[MAX_EXAMPLES];
static int model_count;

static bool keep_model(const example *e) {
    assert_true(model_count < MAX_EXAMPLES);
    if (is_full_test() || !*e->type)
        models[model_count++] = example_case(e, BATCH);
    return true;
}

/* Gives null, or a copy of the failure message. */
static void *run_all_models(void *start) {
    ops_context_options options = test_options();
    ops_context *own;
    pthread_barrier_wait(start);
    bool fine = succeeded(NULL, ops_context_create(&options, &own));
    for (int i = 0; fine && i < model_count; i++) {
        workload w;
        fine = workload_create(&w, own, models[i], PLACE_ON_DEVICE) &&
               workload_fill(&w, DATA_RANDOM, 1) && runs_right(&w);
        workload_destroy(&w);
    }
    ops_context_destroy(own);
    return fine ? NULL : strdup(failure());
}

/* The first test, so that no kernel has run yet. */
TEST(threads_may_make_their_first_calls_at_the_same_moment) {
    check_examples(keep_model);
    pthread_barrier_t start;
    pthread_t threads[CALLERS];
    void *complaints[CALLERS];
    pthread_barrier_init(&start, NULL, CALLERS);
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_all_models, &start), 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(threads[i], &complaints[i]);
    pthread_barrier_destroy(&start);
    while (model_count > 0)
        ops_case_destroy(models[--model_count]);
    for (int i = 0; i < CALLERS; i++)
        MUST(!complaints[i] || FAILED("%s", (char *)complaints[i]));
}

static struct {
    char name[OPS_SOLVER_NAME_SIZE], refusal[OPS_MESSAGE_SIZE];
    bool is_reached;
} solvers[MAX_SOLVERS];

static void note_solver(void *state, const ops_choice *choice, const char *refusal) {
    (void)state;
    int i = 0;
    while (*solvers[i].name && strcmp(solvers[i].name, choice->solver) != 0)
        assert_true(++i < MAX_SOLVERS);
    memcpy(solvers[i].name, choice->solver, sizeof choice->solver);
    snprintf(solvers[i].refusal, sizeof solvers[i].refusal, "%s", refusal ? refusal : "");
    solvers[i].is_reached |= !refusal;
}

static bool list_solvers(const example *e) {
    ops_case *model = example_case(e, BATCH);
    ops_status status = ops_list_solvers(context, ops_case_args(model),
                                         ops_case_wants_packing(model), note_solver, NULL);
    ops_case_destroy(model);
    return succeeded(context, status);
}

TEST(the_examples_reach_every_solver) {
    check_examples(list_solvers);
    int missed = 0;
    for (int i = 0; *solvers[i].name; i++)
        if (!solvers[i].is_reached && !strstr(solvers[i].refusal, "Hopper") &&
            !strstr(solvers[i].refusal, "VNNI"))
            missed++, print_error("%s takes no example: %s\n", solvers[i].name, solvers[i].refusal);
    assert_int_equal(missed, 0);
}

static bool serves_an_empty_batch(const example *e) {
    workload w;
    make_example(&w, e, 0);
    bool fine = is_right_with_each_solver(&w);
    workload_destroy(&w);
    return fine;
}

TEST(an_empty_batch_with_null_pointers_succeeds) {
    check_examples(serves_an_empty_batch);
}

static bool keeps_control_bits(void *w) {
    volatile float smallest = FLT_MIN;
    return runs_right(w) && ((fegetround() == FE_TONEAREST && smallest / 2 != 0) ||
                             FAILED("the rounding mode has changed, or subnormals are flushed"));
}

static bool ignores_the_strides_of_single_elements(const example *e) {
    workload w;
    make_example(&w, e, 1);
    EACH_OPERAND (i, operand, w.live.call)
        for (int axis = 0; axis < operand->tensor->rank; axis++)
            if (operand->tensor->shape[axis] == 1)
                operand->tensor->strides[axis] = (i + axis) % 2 ? INT64_MIN + 1 : INT32_MAX;
    bool fine = with_each_solver(w.live.call, keeps_control_bits, &w);
    workload_destroy(&w);
    return fine;
}

TEST(the_stride_of_a_size_one_axis_is_ignored_and_control_bits_stay) {
    check_examples(ignores_the_strides_of_single_elements);
}

static bool broadcasts_axis(workload *w, int index, int axis) {
    const ops_operand *operand = ops_case_operand(w->live.call, index);
    int64_t *live = &operand->tensor->strides[axis], stride = *live;
    int64_t *before = &ops_case_operand(w->before.call, index)->tensor->strides[axis];
    *live = *before = 0;
    bool fine = is_right_with_each_solver(w);
    *live = *before = stride;
    return fine || FAILED("with axis %d of %s broadcast: %s", axis, operand->name, failure());
}

static bool broadcasts(const example *e) {
    workload w;
    make_example(&w, e, BATCH);
    bool fine = true;
    EACH_OPERAND (i, operand, w.live.call)
        for (int axis = 0; fine && axis < operand->tensor->rank; axis++)
            if (operand->role == OPS_ROLE_INPUT && operand->same_as < 0 && is_in_sample())
                fine = broadcasts_axis(&w, i, axis);
    workload_destroy(&w);
    return fine;
}

TEST(any_axis_of_an_input_may_broadcast) {
    check_examples(broadcasts);
}

/* Moves an operand, and any that is in place in it, off its aligned address. */
static bool runs_misaligned(const example *e, const char *name) {
    char type[OPS_MESSAGE_SIZE];
    snprintf(type, sizeof type, "%s %s.offset=1", e->type, name);
    ops_case *model = example_case(&(example){e->format, type}, BATCH);
    workload w;
    bool fine = workload_create(&w, context, model, PLACE_IN_BANDS) &&
                workload_fill(&w, DATA_RANDOM, 1) && runs_right(&w) &&
                is_right_with_each_solver(&w);
    workload_destroy(&w);
    ops_case_destroy(model);
    return fine || FAILED("with %s.offset=1: %s", name, failure());
}

/* The aligned call's choice is in the cache each time. */
static bool takes_any_pointers(const example *e) {
    workload aligned;
    make_example(&aligned, e, BATCH);
    bool fine = true;
    EACH_OPERAND (i, operand, aligned.live.call)
        if (fine && operand->same_as < 0 && is_in_sample())
            fine = runs_right(&aligned) && runs_misaligned(e, operand->name);
    workload_destroy(&aligned);
    return fine;
}

TEST(pointers_need_only_an_elements_alignment) {
    check_examples(takes_any_pointers);
}

static bool outputs_are_untouched(workload *w) {
    const instance *now = workload_fetch(w, true);
    MUST(now);
    EACH_OPERAND (i, operand, now->call)
        if (operand->role != OPS_ROLE_INPUT &&
            memcmp(now->blocks[i].start, w->before.blocks[i].start, now->blocks[i].bytes) != 0)
            return FAILED("%s was written", operand->name);
    return true;
}

static bool is_refused(workload *w, const example *e, const ops_operand *operand, ops_tensor broken,
                       const char *value) {
    ops_tensor sound = *operand->tensor;
    *operand->tensor = broken;
    ops_status status = workload_run(w);
    *operand->tensor = sound;
    const char *message = ops_last_error(context);
    size_t name_length = strcspn(e->format, " ");
    return ((status == OPS_INVALID_ARGUMENT && !strncmp(message, e->format, name_length) &&
             strstr(message + name_length, operand->name) && strstr(message, value)) ||
            FAILED("a broken %s gives %s: %s", operand->name, ops_status_name(status), message)) &&
           outputs_are_untouched(w);
}

static bool names_each_broken_operand(const example *e) {
    workload w;
    make_example(&w, e, BATCH);
    bool fine = true;
    EACH_OPERAND (i, operand, w.live.call) {
        ops_tensor null = *operand->tensor, negative = null, folded = null;
        null.data = NULL, negative.rank = 1, negative.shape[0] = -77, folded.strides[0] = 0;
        fine = fine && is_refused(&w, e, operand, null, "null, but") &&
               is_refused(&w, e, operand, negative, "(-77) must not") &&
               (operand->role == OPS_ROLE_INPUT || is_refused(&w, e, operand, folded, "strides 0"));
    }
    workload_destroy(&w);
    return fine;
}

TEST(an_error_names_the_operator_and_the_argument_and_writes_nothing) {
    check_examples(names_each_broken_operand);
}

/* The first item, or an operand that all share, is at the start of its block. */
static bool first_items_agree(workload *w, const instance *after, const ops_choice *choice,
                              void *state) {
    (void)w, (void)choice;
    const instance *alone = state;
    EACH_OPERAND (i, operand, after->call) {
        const block *one = &alone->blocks[i], *all = &after->blocks[i];
        if (operand->role != OPS_ROLE_INPUT && one->bytes < all->bytes &&
            memcmp(one->start, all->start, one->bytes) != 0)
            return FAILED("the first item's %s differs from that in a batch of one", operand->name);
    }
    return true;
}

static bool is_reproducible(const example *e) {
    if (strstr(e->format, "mode=train") || strstr(e->format, "bwd_weights"))
        return true; /* every result depends on the whole batch */
    char type[OPS_MESSAGE_SIZE];
    snprintf(type, sizeof type, "%s reproducible=1", e->type);
    workload alone, batch;
    make_example(&alone, &(example){e->format, type}, 1);
    make_example(&batch, &(example){e->format, type}, is_full_test() ? 257 : 17);
    EACH_OPERAND (i, operand, alone.before.call)
        if (operand->same_as < 0)
            memcpy(alone.before.blocks[i].start, batch.before.blocks[i].start,
                   alone.before.blocks[i].bytes);
    bool fine = workload_load(&alone) && runs_right(&alone);
    if (fine)
        for_each_solver(&batch, first_items_agree, (void *)workload_fetch(&alone, true));
    workload_destroy(&alone);
    workload_destroy(&batch);
    return fine;
}

TEST(reproducible_math_gives_an_item_the_same_bits_in_any_batch) {
    check_examples(is_reproducible);
}

/* Running statistics, accumulated gradients and calls in place would show a second run. */
static bool takes_effect_once(const example *e) {
    workload w;
    make_example(&w, e, BATCH);
    bool is_updating = false;
    EACH_OPERAND (i, operand, w.live.call)
        is_updating |= operand->role == OPS_ROLE_UPDATED || operand->same_as >= 0;
    const void *args = ops_case_args(w.live.call);
    bool fine = !is_updating || (succeeded(context, ops_tune(context, args, 0, NULL)) &&
                                 outputs_are_untouched(&w) && runs_right(&w));
    workload_destroy(&w);
    return fine;
}

TEST(tuning_never_runs_on_the_callers_tensors) {
    ops_context_options options = test_options();
    options.tune = OPS_TUNE_ON, options.tune_seconds = 0.005F;
    MUST(succeeded(NULL, ops_tuning_cache_create(&options.tuning_cache)));
    ops_context_destroy(context);
    MUST(succeeded(NULL, ops_context_create(&options, &context)));
    ops_tuning_cache_destroy(options.tuning_cache);
    check_examples(takes_effect_once);
}

/* Hands out the test context's memory, but for one call. */
typedef struct ledger {
    int calls, failing_call, blocks;
} ledger;

static void *allocate_on_device(void *state, size_t bytes, size_t alignment) {
    (void)alignment;
    ledger *l = state;
    void *memory;
    if (++l->calls == l->failing_call || ops_malloc(context, bytes, &memory) != OPS_OK)
        return NULL;
    l->blocks++;
    return memory;
}

static void release_on_device(void *state, void *memory) {
    ((ledger *)state)->blocks--;
    ops_free(context, memory);
}

static bool survives_failing_allocations(const example *e) {
    workload w;
    make_example(&w, e, BATCH);
    ledger l = {0};
    bool fine;
    do {
        l = (ledger){.failing_call = l.failing_call + 1};
        ops_context_options options = test_options();
        *(testing_cuda() ? &options.device_allocator : &options.allocator) =
            (ops_allocator){allocate_on_device, release_on_device, &l};
        ops_context *own;
        MUST(!ops_context_create(&options, &own) || !ops_context_create(&options, &own));
        w.context = own;
        fine = runs_right(&w) || (strstr(failure(), "cannot allocate") &&
                                  outputs_are_untouched(&w) && runs_right(&w));
        ops_packed_destroy(w.packed);
        w.packed = NULL, w.context = context;
        ops_context_destroy(own);
        fine = fine && (l.blocks == 0 || FAILED("%d blocks have leaked", l.blocks));
    } while (fine && l.calls >= l.failing_call);
    workload_destroy(&w);
    return fine;
}

TEST(a_callers_allocator_may_fail_at_any_call_and_gets_everything_back) {
    check_examples(survives_failing_allocations);
}

static bool convolves_without_workspace(const example *e) {
    if (strncmp(e->format, "conv ", strlen("conv ")) != 0)
        return true;
    workload w;
    make_example(&w, e, BATCH);
    bool fine = is_right_with_each_solver(&w);
    workload_destroy(&w);
    return fine;
}

TEST(convolution_works_with_a_workspace_limit_of_zero) {
    void *no_room = &no_room;
    ops_set_workspace(context, no_room, 0);
    ops_set_workspace_limit(context, 0);
    check_examples(convolves_without_workspace);
}

#ifdef OPS_CUDA
#include <cuda_runtime_api.h>

/* The capture is the call's first run, and a larger call follows it. */
static bool replays_from_a_graph(const example *e) {
    cudaStream_t stream = ops_context_stream(context);
    workload small, large;
    make_example(&small, e, BATCH);
    make_example(&large, e, 100 * BATCH);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    MUST(workload_pack(&small));
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    bool fine = succeeded(context, workload_run(&small));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    assert_int_equal(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
    ops_choice choice = ops_choice_defaults();
    fine = fine &&
           succeeded(context, ops_query(context, ops_case_args(small.live.call), &choice)) &&
           run_afresh(&large, &(ops_numerics){0}) && workload_reset(&small);
    assert_int_equal(cudaGraphLaunch(replay, stream), cudaSuccess);
    fine = fine && sample_is_right(&small, choice.numerics);
    assert_int_equal(cudaGraphExecDestroy(replay) | cudaGraphDestroy(graph), cudaSuccess);
    workload_destroy(&small);
    workload_destroy(&large);
    return fine;
}

GPU_TEST(every_call_can_be_captured_into_a_graph) {
    cudaStream_t stream;
    assert_int_equal(cudaStreamCreate(&stream), cudaSuccess);
    ops_set_stream(context, stream);
    check_examples(replays_from_a_graph);
    ops_set_stream(context, NULL);
    assert_int_equal(cudaStreamDestroy(stream), cudaSuccess);
}
#endif
