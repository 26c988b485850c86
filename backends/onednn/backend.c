/* oneDNN 3 as a peer. With the argument "blocked", images are in its own layout. */
#include "backends/onednn/gradients.h"
#include "backends/onednn/onednn.h"
#include "backends/onednn/tensor.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>
#include <string.h>

typedef struct runtime {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
} runtime;

/* Its logarithm errs by up to 4e-6, and its ELU, softplus and Mish cancel near 0. On AVX-512 its
 * GELU errs by 8e-7. */
static int function_bits(const ops_args *args) {
    enum { APPROXIMATE_BITS = 17, GELU_BITS = 21 };
    if (args->kind == OPS_KIND_SOFTMAX)
        return ((const ops_softmax_args *)args)->log ? APPROXIMATE_BITS : 0;
    ops_activation act =
        args->kind == OPS_KIND_ACT ? ((const ops_act_args *)args)->act : OPS_ACT_NONE;
    if (act == OPS_ACT_GELU && may_use(dnnl_cpu_isa_avx512_core))
        return GELU_BITS;
    return act == OPS_ACT_LOG || act == OPS_ACT_ELU || act == OPS_ACT_SOFTPLUS ||
                   act == OPS_ACT_MISH
               ? APPROXIMATE_BITS
               : 0;
}

static dnnl_status_t adapt(job *j) {
    const ops_args *args = j->args;
    if (args->reproducible)
        return REFUSE(j, "oneDNN's bits depend on the batch size");
    if (args->math == OPS_MATH_STRICT && function_bits(args))
        return REFUSE(j, "oneDNN only approximates this function");
    switch (args->kind) {
    case OPS_KIND_GEMM: return prepare_gemm(j);
    case OPS_KIND_CONV: return prepare_conv(j);
    case OPS_KIND_CONV_BACKWARD_DATA: return prepare_conv_backward_data(j);
    case OPS_KIND_CONV_BACKWARD_WEIGHTS: return prepare_conv_backward_weights(j);
    case OPS_KIND_POOL: return prepare_pool(j);
    case OPS_KIND_ACT: return prepare_act(j);
    case OPS_KIND_SOFTMAX: return prepare_softmax(j);
    case OPS_KIND_BATCHNORM: return prepare_batchnorm(j);
    case OPS_KIND_GROUPNORM: return prepare_groupnorm(j);
    case OPS_KIND_LAYERNORM: return prepare_layernorm(j);
    case OPS_KIND_RMSNORM: return prepare_rmsnorm(j);
    case OPS_KIND_POOL_BACKWARD: return prepare_pool_backward(j);
    case OPS_KIND_ACT_BACKWARD: return prepare_act_backward(j);
    case OPS_KIND_SOFTMAX_BACKWARD: return prepare_softmax_backward(j);
    case OPS_KIND_BATCHNORM_BACKWARD: return prepare_batchnorm_backward(j);
    case OPS_KIND_GROUPNORM_BACKWARD: return prepare_groupnorm_backward(j);
    case OPS_KIND_LAYERNORM_BACKWARD: return prepare_layernorm_backward(j);
    case OPS_KIND_RMSNORM_BACKWARD: return prepare_rmsnorm_backward(j);
    case OPS_KIND_ATTENTION: return prepare_attention(j);
    case OPS_KIND_ATTENTION_BACKWARD: return prepare_attention_backward(j);
    case OPS_KIND_COPY: return prepare_copy(j);
    case OPS_KIND_BINARY: return prepare_binary(j);
    case OPS_KIND_REDUCE: return prepare_reduce(j);
    case OPS_KIND_RESIZE: return prepare_resize(j);
    default: return REFUSE(j, "there is no oneDNN adapter for this operator");
    }
}

static ops_status status_of(ops_backend_session *session, dnnl_status_t status) {
    if (status == dnnl_success)
        return OPS_OK;
    return BACKEND_FAIL(session, OPS_DEVICE_ERROR, "oneDNN: %s", dnnl_status2str(status));
}

static void close_runtime(ops_backend_session *session) {
    runtime *r = session->state;
    dnnl_stream_destroy(r->stream);
    dnnl_engine_destroy(r->engine);
    free(r);
}

static ops_status open_runtime(ops_backend_session *session) {
    if (*session->argument && strcmp(session->argument, "blocked") != 0)
        return BACKEND_FAIL(session, OPS_INVALID_ARGUMENT, "the only argument is \"blocked\"");
    const dnnl_version_t *version = dnnl_version();
    snprintf(session->version, sizeof session->version, "oneDNN %d.%d.%d", version->major,
             version->minor, version->patch);
    omp_set_num_threads(session->threads);
    runtime *r = session->state = calloc(1, sizeof *r);
    if (!r)
        return status_of(session, dnnl_out_of_memory);
    dnnl_status_t status = dnnl_engine_create(&r->engine, dnnl_cpu, 0);
    if (status == dnnl_success)
        status = dnnl_stream_create(&r->stream, r->engine, dnnl_stream_default_flags);
    if (status != dnnl_success)
        close_runtime(session);
    return status_of(session, status);
}

static void release(ops_backend_session *session, ops_backend_plan *plan) {
    (void)session;
    job *j = plan->state;
    for (int i = 0; i < MAX_STEPS; i++) {
        dnnl_primitive_destroy(j->steps[i].primitive);
        dnnl_primitive_desc_destroy(j->steps[i].description);
    }
    for (int i = 0; i < j->memory_count; i++)
        dnnl_memory_destroy(j->memories[i]);
    for (int i = 0; i < j->descriptor_count; i++)
        dnnl_memory_desc_destroy(j->descriptors[i]);
    dnnl_primitive_attr_destroy(j->attributes);
    dnnl_post_ops_destroy(j->post_ops);
    free(j);
}

static ops_status prepare(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    const runtime *r = session->state;
    job *j = plan->state = calloc(1, sizeof *j);
    if (!j)
        return status_of(session, dnnl_out_of_memory);
    j->engine = r->engine, j->stream = r->stream, j->args = args;
    j->constant_weights = plan->constant_weights, j->blocked = *session->argument;
    plan->numerics.function_bits = function_bits(args);
    dnnl_status_t status = adapt(j);
    if (status == dnnl_success) {
        const char *name = "";
        bool reorder_ends = ((const ops_args *)args)->kind == OPS_KIND_CONV_BACKWARD_WEIGHTS;
        const step *named = &j->steps[reorder_ends ? 0 : j->step_count - 1];
        dnnl_primitive_desc_query(named->description, dnnl_query_impl_info_str, 0, &name);
        snprintf(plan->algorithm, sizeof plan->algorithm, "%s", name);
        if (!j->blocked || strncmp(name, "ref", strlen("ref")) != 0)
            return OPS_OK;
        status = REFUSE(j, "oneDNN has no kernel for its blocked layout here");
    }
    const char *why = j->refusal ? j->refusal : "oneDNN has no primitive for this case";
    release(session, plan);
    return status == dnnl_unimplemented || status == dnnl_invalid_arguments
               ? DECLINE(session, "%s", why)
               : status_of(session, status);
}

static dnnl_status_t execute(const job *j, const void *args) {
    for (const binding *b = j->bindings; b < j->bindings + j->binding_count; b++) {
        const ops_tensor *tensor = *(const ops_tensor *const *)((const char *)args + b->member);
        DNNL(dnnl_memory_set_data_handle(b->callers, tensor->data));
    }
    if (j->beforehand)
        j->beforehand(j, args);
    for (const step *s = j->steps; s < j->steps + j->step_count; s++)
        DNNL(dnnl_primitive_execute(s->primitive, j->stream, s->argument_count, s->arguments));
    DNNL(dnnl_stream_wait(j->stream));
    if (j->afterwards)
        j->afterwards(j, args);
    return dnnl_success;
}

static ops_status run(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    return status_of(session, execute(plan->state, args));
}

static ops_status fetch(ops_backend_session *session, const void *args, ops_backend_plan *plan) {
    (void)args;
    const job *j = plan->state;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < j->binding_count && status == dnnl_success; i++)
        if (j->bindings[i].own)
            status = reorder(j, j->bindings[i].own, j->bindings[i].callers);
    return status_of(session, status);
}

const ops_backend *ops_backend_entry(void) {
    static const ops_backend backend = {.size = sizeof backend,
                                        .device = OPS_DEVICE_CPU,
                                        .name = "onednn",
                                        .companion = "blocked",
                                        .open = open_runtime,
                                        .close = close_runtime,
                                        .prepare = prepare,
                                        .run = run,
                                        .fetch = fetch,
                                        .release = release};
    return &backend;
}
