#include "graph.h"

#include <stdlib.h>

enum { TENSOR_ALIGNMENT = 32, IMAGE_RANK = 4 };

/* Some engines take tanh from the hardware, which errs by up to 8e-6. GELU multiplies that by x /
 * 2, up to where tanh is -1. */
enum { TANH_BITS = 16 };

/* Their SiLU has an exponential that loses a few ULPs far from 0. */
enum { FAST_EXP_BITS = 22 };

static void fail(graph *g, const char *why) {
    g->failed = g->failed || !complain(g->peer, "%s", why);
}

graph *graph_create(const search *s) {
    return duplicate(&(graph){.peer = s->peer, .args = s->args, .users = 1}, sizeof(graph));
}

void graph_release(graph *g) {
    if (--g->users > 0)
        return;
    while (g->descriptor_count > 0)
        cudnnBackendDestroyDescriptor(g->descriptors[--g->descriptor_count]);
    for (int i = 0; i < g->binding_count; i++)
        cudaFree(g->bindings[i].own);
    free(g);
}

descriptor graph_descriptor(graph *g, cudnnBackendDescriptorType_t type) {
    descriptor d = NULL;
    if (g->descriptor_count == MAX_DESCRIPTORS)
        fail(g, "the graph has too many descriptors");
    g->failed = g->failed || !cudnn_ok(g->peer, cudnnBackendCreateDescriptor(type, &d));
    if (!g->failed)
        g->descriptors[g->descriptor_count++] = d;
    return d;
}

void set_attribute(graph *g, descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    g->failed =
        g->failed || !cudnn_ok(g->peer, cudnnBackendSetAttribute(d, name, type, count, values));
}

void set_integer(graph *g, descriptor d, cudnnBackendAttributeName_t name, int64_t value) {
    set_attribute(g, d, name, CUDNN_TYPE_INT64, 1, &value);
}

void set_float(graph *g, descriptor d, cudnnBackendAttributeName_t name, float value) {
    set_attribute(g, d, name, CUDNN_TYPE_FLOAT, 1, &value);
}

void set_descriptor(graph *g, descriptor d, cudnnBackendAttributeName_t name, descriptor value) {
    set_attribute(g, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &value);
}

descriptor finalize(graph *g, descriptor d) {
    g->failed = g->failed || !cudnn_ok(g->peer, cudnnBackendFinalize(d));
    return d;
}

void add_operation(graph *g, descriptor operation) {
    if (g->operation_count == MAX_OPERATIONS)
        fail(g, "the graph has too many operations");
    else
        g->operations[g->operation_count++] = finalize(g, operation);
}

bool find_cudnn_type(const peer *p, ops_dtype dtype, cudnnDataType_t *type) {
    *type = dtype == OPS_F16    ? CUDNN_DATA_HALF
            : dtype == OPS_BF16 ? CUDNN_DATA_BFLOAT16
                                : CUDNN_DATA_FLOAT;
    return *type != CUDNN_DATA_FLOAT || dtype == OPS_F32 ||
           complain(p, "the type (%s) must be f32, f16 or bf16", ops_dtype_name(dtype));
}

/* Not yet finalized. */
static descriptor start_tensor(graph *g, const ops_tensor *view, int64_t id) {
    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    g->failed = g->failed || !find_cudnn_type(g->peer, view->dtype, &type);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, view->rank, view->shape);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, view->rank, view->strides);
    set_integer(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
    set_integer(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment_of(view, TENSOR_ALIGNMENT));
    return d;
}

static int64_t bind(graph *g, binding to) {
    if (g->binding_count == MAX_BINDINGS)
        fail(g, "the graph has too many tensors");
    else
        g->bindings[g->binding_count++] = to;
    return g->binding_count;
}

descriptor operand_tensor(graph *g, const ops_tensor *const *member, ops_tensor view) {
    binding to = {.member = (size_t)((const char *)member - (const char *)g->args)};
    return finalize(g, start_tensor(g, &view, bind(g, to)));
}

descriptor virtual_tensor(graph *g, ops_tensor view) {
    view.dtype = OPS_F32, view.data = NULL;
    descriptor d = start_tensor(g, &view, MAX_BINDINGS + 1 + g->descriptor_count);
    set_attribute(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return finalize(g, d);
}

descriptor zeroed_tensor(graph *g, ops_tensor view) {
    const peer *p = g->peer;
    size_t bytes = ops_tensor_bytes(&view, NULL);
    int64_t id = bind(g, (binding){0});
    void **own = &g->bindings[id - 1].own;
    g->failed = g->failed || !cuda_ok(p, cudaMalloc(own, bytes)) ||
                !cuda_ok(p, cudaMemsetAsync(*own, 0, bytes, p->session->stream));
    view.data = *own;
    return finalize(g, start_tensor(g, &view, id));
}

descriptor scalar_tensor(graph *g, int rank, float value) {
    static const int64_t ones[OPS_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    ops_tensor view = ops_tensor_dense(OPS_F32, NULL, rank, ones);
    descriptor d = start_tensor(g, &view, bind(g, (binding){.value = value}));
    set_attribute(g, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return finalize(g, d);
}

static descriptor start_function(graph *g, cudnnPointwiseMode_t mode) {
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    set_attribute(g, d, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                  &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    return d;
}

static descriptor start_pointwise(graph *g, descriptor function, descriptor x, descriptor y) {
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(g, function));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    set_float(g, d, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
    return d;
}

void add_pointwise(graph *g, cudnnPointwiseMode_t mode, descriptor x, descriptor b, float b_scale,
                   descriptor y) {
    descriptor d = start_pointwise(g, start_function(g, mode), x, y);
    if (b) {
        set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
        set_float(g, d, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, b_scale);
    }
    add_operation(g, d);
}

static bool find_function(ops_activation kind, cudnnPointwiseMode_t *mode) {
    switch (kind) {
    case OPS_ACT_NONE: *mode = CUDNN_POINTWISE_IDENTITY; return true;
    case OPS_ACT_RELU:
    case OPS_ACT_CLAMP:
    case OPS_ACT_LEAKY_RELU: *mode = CUDNN_POINTWISE_RELU_FWD; return true;
    case OPS_ACT_SIGMOID: *mode = CUDNN_POINTWISE_SIGMOID_FWD; return true;
    case OPS_ACT_TANH: *mode = CUDNN_POINTWISE_TANH_FWD; return true;
    case OPS_ACT_SILU: *mode = CUDNN_POINTWISE_SWISH_FWD; return true;
    case OPS_ACT_GELU: *mode = CUDNN_POINTWISE_GELU_FWD; return true;
    case OPS_ACT_GELU_TANH: *mode = CUDNN_POINTWISE_GELU_APPROX_TANH_FWD; return true;
    default: return false;
    }
}

void add_activation(graph *g, activation act, descriptor x, descriptor y) {
    cudnnPointwiseMode_t mode = CUDNN_POINTWISE_IDENTITY;
    if (!find_function(act.kind, &mode))
        fail(g, "cuDNN has no such activation");
    if (act.kind == OPS_ACT_TANH || act.kind == OPS_ACT_GELU_TANH)
        g->function_bits = act.kind == OPS_ACT_TANH ? TANH_BITS : TANH_BITS - 1;
    if (act.kind == OPS_ACT_SILU)
        g->function_bits = FAST_EXP_BITS;
    if (g->function_bits && ((const ops_args *)g->args)->math == OPS_MATH_STRICT)
        fail(g, "cuDNN's engines approximate this activation");
    descriptor function = start_function(g, mode);
    if (act.kind == OPS_ACT_CLAMP) {
        set_float(g, function, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, act.low);
        set_float(g, function, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, act.high);
    }
    if (act.kind == OPS_ACT_LEAKY_RELU)
        set_float(g, function, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, act.slope);
    add_operation(g, start_pointwise(g, function, x, y));
}

ops_tensor as_image(ops_tensor tensor) {
    if (tensor.rank == 2) {
        tensor.shape[2] = 1, tensor.strides[2] = tensor.shape[1] * tensor.strides[1];
        tensor.rank++;
    }
    if (tensor.rank == IMAGE_RANK - 1) {
        tensor.shape[3] = tensor.shape[2], tensor.strides[3] = tensor.strides[2];
        tensor.shape[2] = 1, tensor.strides[2] = tensor.shape[3] * tensor.strides[3];
        tensor.rank++;
    }
    return tensor;
}

ops_tensor per_channel(const ops_tensor *vector, const ops_tensor *image) {
    int64_t shape[OPS_MAX_RANK] = {1, ops_tensor_elements(vector), 1, 1, 1, 1, 1, 1};
    ops_tensor view =
        image->strides[1] == 1
            ? ops_tensor_channels_last(vector->dtype, vector->data, image->rank, shape)
            : ops_tensor_dense(vector->dtype, vector->data, image->rank, shape);
    view.strides[1] = shape[1] > 1 ? vector->strides[vector->rank - 1] : 1;
    return view;
}

static bool is_row_major(const ops_tensor *t) {
    ops_tensor dense = ops_tensor_dense(t->dtype, NULL, t->rank, t->shape);
    for (int axis = 0; axis < t->rank; axis++)
        if (t->shape[axis] > 1 && t->strides[axis] != dense.strides[axis])
            return false;
    return true;
}

bool split_at_axis(const peer *p, const ops_tensor *t, int first, int end, ops_tensor *view) {
    int64_t shape[] = {1, 1, 1, 1};
    for (int axis = 0; axis < t->rank; axis++)
        shape[(axis >= first) + (axis >= end)] *= t->shape[axis];
    *view = ops_tensor_dense(t->dtype, t->data, 4, shape);
    return is_row_major(t) || complain(p, "cuDNN needs row-major tensors here");
}
