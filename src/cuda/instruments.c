/* Timing by events, graph capture and NVTX ranges, for the tuner and the log. */
#include "core/context.h"
#include "cuda/runtime.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

/* The count of processors tells the slices of a partitioned GPU apart. */
static void name_model(const ops_context *context, char *name, size_t size) {
    struct cudaDeviceProp facts;
    bool known = cudaGetDeviceProperties(&facts, context->machine.device_index) == cudaSuccess;
    snprintf(name, size, "%.64s, %d SMs", known ? facts.name : "GPU", context->machine.processors);
}

/* The query fails for the default stream while another stream is captured; that counts too. */
static bool capturing(ops_context *context) {
    enum cudaStreamCaptureStatus state = cudaStreamCaptureStatusActive;
    if (enter_device(context) != OPS_OK)
        return true;
    if (cudaStreamIsCapturing(context->options.stream, &state) != cudaSuccess) {
        (void)cudaGetLastError();
        state = cudaStreamCaptureStatusActive;
    }
    leave_device(context);
    return state != cudaStreamCaptureStatusNone;
}

typedef struct stopwatch {
    ops_context *context;
    ops_status (*work)(void *state);
    void *state;
    cudaEvent_t start, stop;
    cudaStream_t recorder; /* the caller's stream may be one that cannot be captured */
    cudaGraph_t graph;
    cudaGraphExec_t replay;
} stopwatch;

#define TIMING(call) TRY(cuda_status("timing", call))

static ops_status record_graph(stopwatch *w) {
    TIMING(cudaStreamCreateWithFlags(&w->recorder, cudaStreamNonBlocking));
    TIMING(cudaStreamBeginCapture(w->recorder, cudaStreamCaptureModeRelaxed));
    void *callers = w->context->options.stream;
    w->context->options.stream = w->recorder;
    ops_status status = w->work(w->state);
    w->context->options.stream = callers;
    cudaError_t ended = cudaStreamEndCapture(w->recorder, &w->graph);
    TRY(status);
    TIMING(ended);
    return cuda_status("timing", cudaGraphInstantiate(&w->replay, w->graph, 0));
}

static ops_status run_between_events(stopwatch *w, bool replay, double *seconds) {
    cudaStream_t stream = w->context->options.stream;
    TIMING(cudaEventCreate(&w->start));
    TIMING(cudaEventCreate(&w->stop));
    if (replay) {
        TRY(record_graph(w));
        TIMING(cudaGraphLaunch(w->replay, stream));
    }
    TIMING(cudaEventRecord(w->start, stream));
    TRY(replay ? cuda_status("timing", cudaGraphLaunch(w->replay, stream)) : w->work(w->state));
    TIMING(cudaEventRecord(w->stop, stream));
    TIMING(cudaEventSynchronize(w->stop));
    float milliseconds;
    TIMING(cudaEventElapsedTime(&milliseconds, w->start, w->stop));
    *seconds = 1e-3 * milliseconds;
    return OPS_OK;
}

static ops_status time_work(ops_context *context, ops_status (*work)(void *state), void *state,
                            bool replay, double *seconds) {
    stopwatch w = {context, work, state};
    TRY(enter_device(context));
    ops_status status = run_between_events(&w, replay, seconds);
    if (w.replay)
        (void)cudaGraphExecDestroy(w.replay);
    if (w.graph)
        (void)cudaGraphDestroy(w.graph);
    if (w.recorder)
        (void)cudaStreamDestroy(w.recorder);
    if (w.stop)
        (void)cudaEventDestroy(w.stop);
    if (w.start)
        (void)cudaEventDestroy(w.start);
    leave_device(context);
    return status;
}

static void begin_range(const char *label) {
    nvtxRangePushA(label);
}

static void end_range(void) {
    nvtxRangePop();
}

const instruments cuda_instruments = {name_model, capturing, time_work, begin_range, end_range};
