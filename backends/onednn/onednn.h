/* What the oneDNN adapters share. An adapter turns a call into a `job`: a few primitives whose
 * arguments are tied to the call's tensors. The job owns every handle made for it. */
#ifndef OPS_BACKENDS_ONEDNN_H
#define OPS_BACKENDS_ONEDNN_H

#include "backends/common.h"

#include <oneapi/dnnl/dnnl.h>
#include <ops/act.h>

enum { MAX_STEPS = 12, MAX_STEP_ARGUMENTS = 12, MAX_HANDLES = 96 };

/* Returns from an adapter if a call of oneDNN, or of a function here, fails. */
#define DNNL(call)                                                                                 \
    do {                                                                                           \
        dnnl_status_t dnnl_result = (call);                                                        \
        if (dnnl_result != dnnl_success)                                                           \
            return dnnl_result;                                                                    \
    } while (0)

typedef struct step {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[MAX_STEP_ARGUMENTS];
    int argument_count;
} step;

/* Memory that stands for a tensor of the call, found through the offset of its pointer. */
typedef struct binding {
    size_t member;
    dnnl_memory_t callers;
    dnnl_memory_t own; /* an output in another layout, for fetch(); or null */
} binding;

typedef struct job {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    const void *args; /* while it is prepared */
    bool constant_weights;
    bool blocked;        /* the companion: activations are in oneDNN's blocked layout */
    const char *refusal; /* why an adapter returns dnnl_unimplemented, if it knows */

    step steps[MAX_STEPS];
    binding bindings[MAX_HANDLES];
    dnnl_memory_desc_t descriptors[MAX_HANDLES];
    dnnl_memory_t memories[MAX_HANDLES];
    dnnl_primitive_attr_t attributes;
    dnnl_post_ops_t post_ops;
    int step_count, binding_count, descriptor_count, memory_count;

    /* Optional: work in plain C after the steps, and the batch statistics that it reads. */
    void (*afterwards)(const struct job *j, const void *args);
    dnnl_memory_t statistics[2];
    /* Optional: work in plain C before the steps, and the arguments that it writes. */
    void (*beforehand)(const struct job *j, const void *args);
    dnnl_memory_t converted[MAX_STEP_ARGUMENTS];
} job;

#define REFUSE(j, why) ((j)->refusal = (why), dnnl_unimplemented)

static inline bool has_gaps(const ops_tensor *t) {
    return ops_tensor_bytes(t, NULL) > (size_t)ops_tensor_elements(t) * ops_dtype_size(t->dtype);
}

/* Each gives null if oneDNN cannot express the tensor. */
dnnl_memory_desc_t describe(job *j, const ops_tensor *t);
dnnl_memory_desc_t describe_with_tag(job *j, const ops_tensor *t, dnnl_format_tag_t tag);

/* The layout for an image: the caller's, or for the companion, blocked by channels. */
dnnl_memory_desc_t describe_image(job *j, const ops_tensor *t);

/* `t` with size-1 axes added in front, up to `rank`. */
ops_tensor with_rank(const ops_tensor *t, int rank);

/* Where an adapter creates the description of its next primitive; then it calls add_step(). */
dnnl_primitive_desc_t *next_description(job *j);
dnnl_status_t add_step(job *j);

/* Gives the last step an argument: the call's tensor behind `member`, seen as `view`. If the step
 * wants another layout, an input is reordered now, and an output in fetch(). */
dnnl_status_t bind_tensor(job *j, int argument, const ops_tensor *const *member,
                          const ops_tensor *view);

/* Gives the last step an argument of the job's own, allocating it if *memory is null. */
dnnl_status_t bind_temporary(job *j, int argument, dnnl_memory_t *memory);

/* Copies between two layouts at once, and waits for it. */
dnnl_status_t reorder(const job *j, dnnl_memory_t from, dnnl_memory_t to);

/* An activation in oneDNN's terms; the algorithm is undefined for one that it lacks. */
typedef struct eltwise {
    dnnl_alg_kind_t algorithm;
    float alpha, beta;
} eltwise;
eltwise eltwise_of(const ops_act_args *a);

/* The fused activation of any argument struct, and that as a post-op. */
#define ACT_OF(args)                                                                               \
    {                                                                                              \
        .act = (args)->act, .clamp_min = (args)->clamp_min, .clamp_max = (args)->clamp_max,        \
        .slope = (args)->slope                                                                     \
    }
dnnl_status_t append_activation(dnnl_post_ops_t ops, const ops_act_args *a);

/* oneDNN's order is ([group,] output, input, taps...), for transposed convolutions too. */
ops_tensor weights_view(const ops_conv_args *c);

dnnl_status_t prepare_gemm(job *j);
dnnl_status_t prepare_conv(job *j);
dnnl_status_t prepare_conv_backward_data(job *j);
dnnl_status_t prepare_conv_backward_weights(job *j);
dnnl_status_t prepare_pool(job *j);
dnnl_status_t prepare_act(job *j);
dnnl_status_t prepare_softmax(job *j);
dnnl_status_t prepare_batchnorm(job *j);
dnnl_status_t prepare_groupnorm(job *j);
dnnl_status_t prepare_layernorm(job *j);
dnnl_status_t prepare_rmsnorm(job *j);

static inline bool may_use(dnnl_cpu_isa_t isa) {
    return (dnnl_get_effective_cpu_isa() & isa) == isa;
}

#endif
