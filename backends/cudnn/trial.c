#include "trial.h"

#include <math.h>
#include <stdlib.h>

enum {
    MAX_COPIES = 16, /* enough calls in a graph to hide the cost of its launch */
    REPLAYS = 4,
    ALIGNMENT = 256
};

struct trial {
    const peer *peer;
    ops_case *copies[MAX_COPIES];
    int count;
    char *memory;
    cudaEvent_t start, stop;
};

static size_t flush_bytes(const peer *p) {
    return 2 * (size_t)p->gpu.l2CacheSize;
}

/* Leaves room to keep the tensor's misalignment. */
static size_t room_for(const ops_tensor *tensor) {
    return (ops_tensor_bytes(tensor, NULL) / ALIGNMENT + 2) * ALIGNMENT;
}

static size_t room_for_all(const ops_case *call) {
    size_t bytes = 0;
    for (int i = 0; ops_case_operand(call, i); i++)
        bytes += room_for(ops_case_operand(call, i)->tensor);
    return bytes;
}

static bool move_tensors(const peer *p, const ops_case *call, char *memory) {
    for (int i = 0; ops_case_operand(call, i); i++) {
        ops_tensor *tensor = ops_case_operand(call, i)->tensor;
        size_t before, bytes = ops_tensor_bytes(tensor, &before);
        const char *from = (const char *)tensor->data - before;
        char *to = memory + (uintptr_t)from % ALIGNMENT;
        if (!cuda_ok(p, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, p->session->stream)))
            return false;
        tensor->data = to + before;
        memory += room_for(tensor);
    }
    return true;
}

static bool add_copy(trial *t, const void *args) {
    return ops_case_from_args(args, &t->copies[t->count++]) == OPS_OK ||
           complain(t->peer, "%s", ops_last_error(NULL));
}

static bool make_copies(trial *t, const void *args) {
    const peer *p = t->peer;
    if (!add_copy(t, args))
        return false;
    size_t each = room_for_all(t->copies[0]);
    while (t->count < MAX_COPIES && t->count * each < 2 * flush_bytes(p))
        if (!add_copy(t, args))
            return false;
    if (!cuda_ok(p, cudaMalloc((void **)&t->memory, t->count * each)))
        return false;
    for (int i = 0; i < t->count; i++)
        if (!move_tensors(p, t->copies[i], t->memory + i * each))
            return false;
    return true;
}

trial *trial_create(const peer *p, const void *args) {
    trial *t = duplicate(&(trial){.peer = p}, sizeof *t);
    if (cuda_ok(p, cudaEventCreate(&t->start)) && cuda_ok(p, cudaEventCreate(&t->stop)) &&
        make_copies(t, args))
        return t;
    trial_destroy(t);
    return NULL;
}

void trial_destroy(trial *t) {
    for (int i = 0; i < t->count; i++)
        ops_case_destroy(t->copies[i]);
    cudaFree(t->memory);
    if (t->start)
        cudaEventDestroy(t->start);
    if (t->stop)
        cudaEventDestroy(t->stop);
    free(t);
}

static bool capture(const trial *t, const route *r, cudaGraphExec_t *replay) {
    const peer *p = t->peer;
    if (!cuda_ok(p, cudaStreamBeginCapture(p->session->stream, cudaStreamCaptureModeRelaxed)))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < t->count; i++)
        ok = run_route(r, p, ops_case_args(t->copies[i]));
    cudaGraph_t graph = NULL;
    cudaError_t ended = cudaStreamEndCapture(p->session->stream, &graph);
    ok = ok && cuda_ok(p, ended) && cuda_ok(p, cudaGraphInstantiate(replay, graph, 0));
    if (graph)
        cudaGraphDestroy(graph);
    return ok;
}

static bool time_replay(const trial *t, cudaGraphExec_t replay, float *milliseconds) {
    const peer *p = t->peer;
    cudaStream_t stream = p->session->stream;
    return cuda_ok(p, cudaMemsetAsync(p->workspace, 0, flush_bytes(p), stream)) &&
           cuda_ok(p, cudaEventRecord(t->start, stream)) &&
           cuda_ok(p, cudaGraphLaunch(replay, stream)) &&
           cuda_ok(p, cudaEventRecord(t->stop, stream)) &&
           cuda_ok(p, cudaEventSynchronize(t->stop)) &&
           cuda_ok(p, cudaEventElapsedTime(milliseconds, t->start, t->stop));
}

bool trial_time(trial *t, route *r) {
    cudaGraphExec_t replay = NULL;
    /* The first call may load a module, which is best done outside a capture. */
    bool ok = run_route(r, t->peer, ops_case_args(t->copies[0])) && capture(t, r, &replay);
    r->seconds = INFINITY;
    for (int i = 0; ok && i < REPLAYS; i++) {
        float milliseconds = 0;
        ok = time_replay(t, replay, &milliseconds);
        r->seconds = fmin(r->seconds, 1e-3 * milliseconds / t->count);
    }
    if (replay)
        cudaGraphExecDestroy(replay);
    (void)cudaGetLastError(); /* a refused launch must not fail the next candidate */
    return ok;
}
