/* The backend "cudnn": cuDNN and cuBLASLt at their best. Its companion "cudnn_bare" times grouped
 * and depthwise convolutions without their epilogue. */
#include "attention.h"
#include "gradients.h"
#include "trial.h"

#include <ops/gemm.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CANDIDATES = 16 };

static void (*const adapters[])(search *s) = {
    [OPS_KIND_GEMM] = offer_gemm,
    [OPS_KIND_CONV] = offer_conv,
    [OPS_KIND_CONV_BACKWARD_DATA] = offer_conv_backward_data,
    [OPS_KIND_CONV_BACKWARD_WEIGHTS] = offer_conv_backward_weights,
    [OPS_KIND_POOL] = offer_pool,
    [OPS_KIND_ACT] = offer_act,
    [OPS_KIND_SOFTMAX] = offer_softmax,
    [OPS_KIND_BATCHNORM] = offer_batchnorm,
    [OPS_KIND_GROUPNORM] = offer_groupnorm,
    [OPS_KIND_LAYERNORM] = offer_layernorm,
    [OPS_KIND_RMSNORM] = offer_rmsnorm,
    [OPS_KIND_POOL_BACKWARD] = offer_pool_backward,
    [OPS_KIND_ACT_BACKWARD] = offer_act_backward,
    [OPS_KIND_SOFTMAX_BACKWARD] = offer_softmax_backward,
    [OPS_KIND_BATCHNORM_BACKWARD] = offer_batchnorm_backward,
    [OPS_KIND_GROUPNORM_BACKWARD] = offer_groupnorm_backward,
    [OPS_KIND_LAYERNORM_BACKWARD] = offer_layernorm_backward,
    [OPS_KIND_RMSNORM_BACKWARD] = offer_rmsnorm_backward,
    [OPS_KIND_ATTENTION] = offer_attention,
    [OPS_KIND_ATTENTION_BACKWARD] = offer_attention_backward,
};

static bool read_settings(peer *p) {
    const char *argument = p->session->argument, *candidates = getenv("OPS_CUDNN_CANDIDATES");
    p->bare = strcmp(argument, "bare") == 0;
    if (*argument && !p->bare)
        return complain(p, "the argument (%s) must be \"bare\" or absent", argument);

    char *end = "";
    long count = candidates ? strtol(candidates, &end, 10) : DEFAULT_CANDIDATES;
    if (*end || count < 1 || count > MAX_CANDIDATES)
        return complain(p, "OPS_CUDNN_CANDIDATES (%s) must be from 1 to %d", candidates,
                        MAX_CANDIDATES);
    p->candidates = (int)count;

    const char *cache = getenv("OPS_CUDNN_CACHE");
    return !cache || (p->cache = fopen(cache, "a+")) ||
           complain(p, "OPS_CUDNN_CACHE (%s) must be a file that can be written: %s", cache,
                    strerror(errno));
}

static void close_session(ops_backend_session *session) {
    peer *p = session->state;
    if (p->cudnn)
        cudnnDestroy(p->cudnn);
    if (p->blas)
        cublasLtDestroy(p->blas);
    if (p->cache)
        fclose(p->cache);
    cudaFree(p->workspace);
    free(p);
}

static ops_status open_session(ops_backend_session *session) {
    peer *p = session->state = duplicate(&(peer){.session = session}, sizeof *p);
    size_t cudnn = cudnnGetVersion(), blas = cublasLtGetVersion();
    snprintf(session->version, sizeof session->version, "cuDNN %zu.%zu.%zu, cuBLASLt %zu.%zu.%zu",
             cudnn / 10000, cudnn / 100 % 100, cudnn % 100, blas / 10000, blas / 100 % 100,
             blas % 100);
    if (read_settings(p) && cuda_ok(p, cudaSetDevice(session->device_index)) &&
        cuda_ok(p, cudaGetDeviceProperties(&p->gpu, session->device_index)) &&
        cuda_ok(p, cudaMalloc(&p->workspace, WORKSPACE_BYTES)) &&
        cudnn_ok(p, cudnnCreate(&p->cudnn)) &&
        cudnn_ok(p, cudnnSetStream(p->cudnn, session->stream)) &&
        blas_ok(p, cublasLtCreate(&p->blas)))
        return OPS_OK;
    close_session(session);
    return OPS_DEVICE_ERROR;
}

static bool is_aligned(const ops_tensor *tensor) {
    return alignment_of(tensor, CUDNN_ALIGNMENT) == CUDNN_ALIGNMENT;
}

static bool takes(const peer *p, const ops_args *args) {
    ops_kind kind = args->kind;
    if (args->reproducible)
        return complain(p, "cuDNN does not promise the same bits for every batch size");
    if (kind == OPS_KIND_GEMM && ((const ops_gemm_args *)args)->group_scale)
        return complain(p, "cuBLASLt has no scales for groups of weights");
    if (kind != OPS_KIND_GEMM && !all_tensors(args, is_aligned))
        return complain(
            p, "cuDNN may fault or give wrong results unless tensors are aligned to 16 bytes");
    if (p->bare && kind != OPS_KIND_CONV)
        return complain(p, "only a grouped convolution has a bare form");
    return (kind < sizeof adapters / sizeof *adapters && adapters[kind]) ||
           complain(p, "this plugin has no adapter for the operator");
}

static ops_status search_routes(ops_backend_session *session, const void *args,
                                ops_backend_plan *plan) {
    search s = {.peer = session->state, .args = args};
    ops_kind kind = ((const ops_args *)args)->kind;
    if (!takes(s.peer, args))
        return OPS_UNSUPPORTED;
    s.trial = trial_create(s.peer, args);
    if (!s.trial)
        return OPS_DEVICE_ERROR;
    adapters[kind](&s);
    trial_destroy(s.trial);
    const step *first = s.best.steps[0], *second = s.best.steps[1];
    if (!cuda_ok(s.peer, cudaStreamSynchronize(session->stream))) { /* a candidate has faulted */
        destroy_route(&s.best);
        return OPS_DEVICE_ERROR;
    }
    if (!first)
        return OPS_UNSUPPORTED;

    plan->state = duplicate(&s.best, sizeof s.best);
    plan->numerics = first->numerics;
    if (second && second->numerics.function_bits)
        plan->numerics.function_bits = second->numerics.function_bits;
    bool both = second && !s.peer->bare;
    snprintf(plan->algorithm, sizeof plan->algorithm, "%s%s%s", first->name, both ? " + " : "",
             both ? second->name : "");
    return OPS_OK;
}

/* The default stream cannot be captured, so its searches use one that is ordered with it. */
static ops_status prepare(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const peer *p = session->state;
    cudaStream_t callers = session->stream;
    session->stream = callers ? callers : cudaStreamPerThread;
    cudnnSetStream(p->cudnn, session->stream);
    ops_status status = search_routes(session, args, plan);
    cudnnSetStream(p->cudnn, session->stream = callers);
    return status;
}

static ops_status run(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const peer *p = session->state;
    route timed = *(const route *)plan->state;
    if (p->bare)
        timed.steps[1] = NULL;
    return run_route(&timed, p, args) ? OPS_OK : OPS_DEVICE_ERROR;
}

/* Adds the epilogue that the bare form left out, so that its result can be judged. */
static ops_status fetch(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const peer *p = session->state;
    const step *epilogue = p->bare ? ((const route *)plan->state)->steps[1] : NULL;
    return !epilogue || epilogue->run(epilogue, p, args) ? OPS_OK : OPS_DEVICE_ERROR;
}

static void release(ops_backend_session *session, ops_backend_plan *plan) {
    (void)session;
    destroy_route(plan->state);
    free(plan->state);
}

const ops_backend *ops_backend_entry(void) {
    static const ops_backend backend = {.size = sizeof backend,
                                        .device = OPS_DEVICE_CUDA,
                                        .name = "cudnn",
                                        .companion = "bare",
                                        .open = open_session,
                                        .close = close_session,
                                        .prepare = prepare,
                                        .run = run,
                                        .fetch = fetch,
                                        .release = release};
    return &backend;
}
