#include "bench/cuda/replay.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdlib.h>

/* Long enough to hide the gap between two graphs. */
#define TURN_SECONDS 1e-3

enum {
    L2_MULTIPLE = 3, /* the cache does not evict in strict order of age */
    MAX_COPIES = 256,
    ALIGNMENT = 256
};

/* Where the tensors of one copy are. */
typedef struct copy {
    void *data[OPS_MAX_OPERANDS];
    ops_packed *packed;
} copy;

typedef struct replay {
    copy copies[MAX_COPIES]; /* the first is the workload's own */
    int count;
    block memory;
    cudaGraphExec_t graph;
    cudaEvent_t start, stop;
} replay;

static bool cuda_ok(cudaError_t status) {
    return status == cudaSuccess || FAILED("CUDA: %s", cudaGetErrorString(status));
}

bool replay_open_stream(ops_context *context) {
    cudaStream_t stream;
    if (!cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)))
        return false;
    ops_set_stream(context, stream);
    return true;
}

static void select_copy(workload *w, const copy *c) {
    EACH_OPERAND (i, operand, w->live.call)
        operand->tensor->data = c->data[i];
    w->packed = c->packed;
    ops_case_set_packed(w->live.call, c->packed);
}

/* Leaves room to keep the block's misalignment. */
static size_t room_for(const block *b) {
    return (b->bytes / ALIGNMENT + 2) * ALIGNMENT;
}

static bool fill_copy(workload *w, const copy *original, copy *c, char *memory) {
    EACH_OPERAND (i, operand, w->live.call) {
        const block *b = &w->live.blocks[i];
        char *start = memory + (uintptr_t)b->start % ALIGNMENT;
        if (b->bytes && !succeeded(w->context, ops_memcpy(w->context, start, b->start, b->bytes)))
            return false;
        c->data[i] = b->bytes ? start + ((char *)original->data[i] - b->start) : NULL;
        memory += room_for(b);
    }
    EACH_OPERAND (i, operand, w->live.call)
        if (operand->same_as >= 0)
            c->data[i] = c->data[operand->same_as];
    ops_case_set_packed(w->live.call, NULL);
    return !original->packed ||
           succeeded(w->context, ops_pack(w->context, ops_case_args(w->live.call), &c->packed));
}

static bool make_copies(workload *w, replay *r) {
    int l2_bytes, device;
    if (!cuda_ok(cudaGetDevice(&device)) ||
        !cuda_ok(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, device)))
        return false;
    size_t each = 0;
    EACH_OPERAND (i, operand, w->live.call) {
        r->copies[0].data[i] = operand->tensor->data;
        each += room_for(&w->live.blocks[i]);
    }
    r->copies[0].packed = w->packed;
    r->count = (int)fmin(ceil((double)L2_MULTIPLE * l2_bytes / (double)each), MAX_COPIES);
    bool fine = block_create(&r->memory, w->context, PLACE_ON_DEVICE, (r->count - 1) * each, 0);
    for (int i = 1; fine && i < r->count; i++)
        fine = fill_copy(w, &r->copies[0], &r->copies[i], r->memory.start + (i - 1) * each);
    select_copy(w, &r->copies[0]);
    return fine;
}

static bool capture(timer *t, int64_t calls) {
    replay *r = t->replay;
    cudaStream_t stream = ops_context_stream(t->context);
    if (r->graph)
        cudaGraphExecDestroy(r->graph);
    r->graph = NULL;
    if (!cuda_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed)))
        return false;
    bool fine = true;
    for (t->calls = 0; fine && t->calls < calls; t->calls++) {
        select_copy(t->work, &r->copies[t->calls % r->count]);
        fine = t->call(t->state);
    }
    select_copy(t->work, &r->copies[0]);
    cudaGraph_t graph = NULL;
    cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    fine = fine && cuda_ok(ended) && cuda_ok(cudaGraphInstantiate(&r->graph, graph, 0));
    if (graph)
        cudaGraphDestroy(graph);
    return fine;
}

bool replay_calibrate(timer *t) {
    replay *r = t->replay = must_allocate(1, sizeof *r);
    double seconds;
    if (!cuda_ok(cudaEventCreate(&r->start)) || !cuda_ok(cudaEventCreate(&r->stop)) ||
        !make_copies(t->work, r) || !t->call(t->state) || !capture(t, r->count) ||
        !replay_turn(t, &seconds))
        return false;
    int64_t laps = (int64_t)(TURN_SECONDS / fmax(seconds * r->count, TURN_SECONDS / MAX_COPIES));
    return laps <= 1 || capture(t, laps * r->count);
}

/* The GPU works on an untimed replay while the host launches the timed one. */
bool replay_turn(const timer *t, double *seconds) {
    const replay *r = t->replay;
    cudaStream_t stream = ops_context_stream(t->context);
    float milliseconds = 0;
    bool fine =
        cuda_ok(cudaGraphLaunch(r->graph, stream)) && cuda_ok(cudaEventRecord(r->start, stream)) &&
        cuda_ok(cudaGraphLaunch(r->graph, stream)) && cuda_ok(cudaEventRecord(r->stop, stream)) &&
        cuda_ok(cudaEventSynchronize(r->stop)) &&
        cuda_ok(cudaEventElapsedTime(&milliseconds, r->start, r->stop));
    *seconds = 1e-3 * milliseconds / (double)t->calls;
    return fine;
}

void replay_release(timer *t) {
    replay *r = t->replay;
    if (r->graph)
        cudaGraphExecDestroy(r->graph);
    if (r->start)
        cudaEventDestroy(r->start);
    if (r->stop)
        cudaEventDestroy(r->stop);
    for (int i = 1; i < r->count; i++)
        ops_packed_destroy(r->copies[i].packed);
    block_destroy(&r->memory);
    free(r);
    t->replay = NULL;
}
