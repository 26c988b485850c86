/* The search among the engines that cuDNN's heuristics suggest for a graph. */
#include "graph.h"

#include <ops/attention_backward.h>

#include <inttypes.h>
#include <stdio.h>

typedef struct engine_step {
    step step;
    graph *graph;
    descriptor config, plan;
} engine_step;

static void *data_of(binding *b, const void *args) {
    if (b->member)
        return (*(const ops_tensor *const *)((const char *)args + b->member))->data;
    return b->own ? b->own : &b->value;
}

static bool put(const peer *p, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    return cudnn_ok(p, cudnnBackendSetAttribute(d, name, type, count, values));
}

/* How many values it got. */
static int64_t get(descriptor d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   int64_t room, void *values) {
    int64_t count = 0;
    if (cudnnBackendGetAttribute(d, name, type, room, &count, values) != CUDNN_STATUS_SUCCESS)
        return 0;
    return count < room ? count : room;
}

static bool run_engine(const step *self, const peer *p, const void *args) {
    const engine_step *e = (const engine_step *)self;
    int count = e->graph->binding_count;
    int64_t ids[MAX_BINDINGS];
    void *data[MAX_BINDINGS];
    for (int i = 0; i < count; i++)
        ids[i] = i + 1, data[i] = data_of(&e->graph->bindings[i], args);
    descriptor pack;
    if (!cudnn_ok(p, cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)))
        return false;
    bool ok =
        put(p, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids) &&
        put(p, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, data) &&
        put(p, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &p->workspace) &&
        cudnn_ok(p, cudnnBackendFinalize(pack)) &&
        cudnn_ok(p, cudnnBackendExecute(p->cudnn, e->plan, pack));
    cudnnBackendDestroyDescriptor(pack);
    return ok;
}

static void release_engine(step *self) {
    engine_step *e = (engine_step *)self;
    if (e->plan)
        cudnnBackendDestroyDescriptor(e->plan);
    cudnnBackendDestroyDescriptor(e->config);
    graph_release(e->graph);
}

/* Every argument struct has its main input first. */
static const ops_tensor *main_input(const graph *g) {
    return *(const ops_tensor *const *)((const ops_args *)g->args + 1);
}

static bool is_conv_gradient(const ops_args *args) {
    return args->kind == OPS_KIND_CONV_BACKWARD_DATA ||
           args->kind == OPS_KIND_CONV_BACKWARD_WEIGHTS;
}

static bool is_conv(const ops_args *args) {
    return args->kind == OPS_KIND_CONV || is_conv_gradient(args);
}

/* Notes the numeric class of an engine. False if the call does not allow it. */
static bool accept_note(const graph *g, cudnnBackendNumericalNote_t note, ops_numerics *numerics) {
    const ops_args *args = g->args;
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return !is_conv(args) || numerics->input_bits > 0;
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
        numerics->accumulator_bits = partial_sum_bits(main_input(g)->dtype);
        return true;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS: return false;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return !is_conv_gradient(args);
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
        numerics->winograd = 1;
        return args->math != OPS_MATH_STRICT;
    default: return true;
    }
}

static bool describe_engine(engine_step *e, const char *label) {
    const graph *g = e->graph;
    descriptor engine;
    if (!cudnn_ok(g->peer, cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine)))
        return false;
    int64_t index = -1;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    get(e->config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    int64_t count = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    cudnnBackendDestroyDescriptor(engine);

    const ops_args *args = g->args;
    if (is_conv(args))
        e->step.numerics = product_numerics(main_input(g)->dtype, args->math);
    bool shares_keys =
        args->kind == OPS_KIND_ATTENTION_BACKWARD &&
        ((const ops_attention_backward_args *)args)->k->shape[1] != main_input(g)->shape[1];
    if (shares_keys) /* each head's part of dk and dv is rounded before they are added */
        e->step.numerics.input_bits = partial_sum_bits(main_input(g)->dtype);
    e->step.numerics.function_bits = g->function_bits;
    snprintf(e->step.name, sizeof e->step.name, "%s engine %" PRId64, label, index);
    bool allowed = true;
    for (int64_t i = 0; i < count; i++)
        allowed = allowed && accept_note(g, notes[i], &e->step.numerics);
    return allowed;
}

/* Takes over `config`. Null if the call does not allow that engine. */
static step *create_engine(graph *g, descriptor config, const char *label) {
    engine_step model = {.step = {run_engine, release_engine}, .graph = g, .config = config};
    engine_step *e = duplicate(&model, sizeof model);
    g->users++;
    if (describe_engine(e, label))
        return &e->step;
    destroy_step(&e->step);
    return NULL;
}

/* Appends a heuristic's suggestions to `steps`, up to the peer's limit. Returns the new count. */
static int suggest(graph *g, descriptor operations, cudnnBackendHeurMode_t mode, const char *label,
                   step **steps, int count) {
    descriptor heuristic = graph_descriptor(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    set_descriptor(g, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    set_attribute(g, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (g->failed || !cudnn_ok(g->peer, cudnnBackendFinalize(heuristic)))
        return count;

    descriptor configs[2 * MAX_CANDIDATES];
    int room = 0;
    while (room < 2 * MAX_CANDIDATES &&
           cudnn_ok(g->peer, cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                                          &configs[room])))
        room++;
    int64_t found =
        get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, configs);
    for (int i = 0; i < room; i++) {
        if (i >= found || count == g->peer->candidates)
            cudnnBackendDestroyDescriptor(configs[i]);
        else if ((steps[count] = create_engine(g, configs[i], label)))
            count++;
    }
    return count;
}

static bool build_plan(const peer *p, engine_step *e) {
    int64_t workspace = 0;
    return cuda_ok(p, cudaSetDevice(p->session->device_index)) &&
           cudnn_ok(p, cudnnBackendCreateDescriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                                                    &e->plan)) &&
           put(p, e->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &p->cudnn) &&
           put(p, e->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR,
               1, &e->config) &&
           cudnn_ok(p, cudnnBackendFinalize(e->plan)) &&
           get(e->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
               &workspace) &&
           (size_t)workspace <= WORKSPACE_BYTES;
}

/* Builds all plans, or only that of a known winner, and destroys the steps that are left without.
 * Many engines compile their kernel here, so this is where a search spends its time. */
static void build_plans(const peer *p, step **steps, int count, int known) {
    bool built[MAX_CANDIDATES];
#pragma omp parallel for schedule(dynamic) if (known < 0)
    for (int i = 0; i < count; i++)
        built[i] = (known < 0 || i == known) && build_plan(p, (engine_step *)steps[i]);
    for (int i = 0; i < count; i++)
        if (!built[i]) {
            destroy_step(steps[i]);
            steps[i] = NULL;
        }
}

route fastest_engine(search *s, graph *g, const char *label) {
    descriptor operations = graph_descriptor(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set_attribute(g, operations, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  g->operation_count, g->operations);
    set_attribute(g, operations, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                  &s->peer->cudnn);
    finalize(g, operations);

    step *steps[MAX_CANDIDATES];
    int count = suggest(g, operations, CUDNN_HEUR_MODE_A, label, steps, 0);
    if (count < s->peer->candidates)
        count = suggest(g, operations, CUDNN_HEUR_MODE_FALLBACK, label, steps, count);
    if (count == 0 && !g->failed)
        complain(s->peer, "cuDNN has no engine for this call");
    graph_release(g);

    int known = recall_winner(s, label), winner = -1;
    known = known < count ? known : -1;
    build_plans(s->peer, steps, count, known);
    route best = fastest_step(s, steps, count, &winner);
    if (winner >= 0 && known < 0)
        record_winner(s, label, winner);
    return best;
}
