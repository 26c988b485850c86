/* Building operation graphs with cuDNN's backend API. The first failure sticks and makes the later
 * calls do nothing, so an adapter builds a whole graph without checks. */
#ifndef OPS_BACKENDS_CUDNN_GRAPH_H
#define OPS_BACKENDS_CUDNN_GRAPH_H

#include "peer.h"

#include <ops/epilogue.h>

typedef cudnnBackendDescriptor_t descriptor;

enum { MAX_DESCRIPTORS = 192, MAX_OPERATIONS = 32, MAX_BINDINGS = 24 };

/* Where a tensor that is not virtual finds its memory. Its unique id is its index plus 1. */
typedef struct binding {
    size_t member; /* the offset of its `const ops_tensor *` in the argument struct, or 0 */
    void *own;     /* device memory that belongs to the graph, or null */
    float value;   /* with neither, it is passed by value */
} binding;

typedef struct graph {
    const peer *peer;
    const void *args;
    bool failed;
    int function_bits; /* of its activation, in the engines that approximate it */
    int users;         /* its builder and its plans */
    descriptor descriptors[MAX_DESCRIPTORS], operations[MAX_OPERATIONS];
    binding bindings[MAX_BINDINGS];
    int descriptor_count, operation_count, binding_count;
} graph;

graph *graph_create(const search *s);
void graph_release(graph *g);

/* Searches the engines of a graph, and releases it. `label` tells apart the graphs of one call. */
route fastest_engine(search *s, graph *g, const char *label);

descriptor graph_descriptor(graph *g, cudnnBackendDescriptorType_t type);
void set_attribute(graph *g, descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values);
void set_integer(graph *g, descriptor d, cudnnBackendAttributeName_t name, int64_t value);
void set_float(graph *g, descriptor d, cudnnBackendAttributeName_t name, float value);
void set_descriptor(graph *g, descriptor d, cudnnBackendAttributeName_t name, descriptor value);
descriptor finalize(graph *g, descriptor d);

/* Finalizes an operation and appends it to the graph. */
void add_operation(graph *g, descriptor operation);

/* Tensors with the type, shape and strides of `view`. `member` points into the call's arguments. */
descriptor operand_tensor(graph *g, const ops_tensor *const *member, ops_tensor view);
descriptor virtual_tensor(graph *g, ops_tensor view); /* always f32 */
descriptor zeroed_tensor(graph *g, ops_tensor view);
descriptor scalar_tensor(graph *g, int rank, float value);

/* y = mode(x, b_scale * b); b may be null. */
void add_pointwise(graph *g, cudnnPointwiseMode_t mode, descriptor x, descriptor b, float b_scale,
                   descriptor y);

typedef struct activation {
    ops_activation kind;
    float low, high, slope;
} activation;

#define ACTIVATION_OF(args)                                                                        \
    ((activation){(args)->act, (args)->clamp_min, (args)->clamp_max, (args)->slope})

void add_activation(graph *g, activation act, descriptor x, descriptor y);

/* False, with a message, for a type that is not f32, f16 or bf16. */
bool find_cudnn_type(const peer *p, ops_dtype dtype, cudnnDataType_t *type);

/* A tensor (N, C, spatial...) with at least the two spatial axes that cuDNN needs. */
ops_tensor as_image(ops_tensor tensor);

/* A vector along axis 1 of a tensor shaped like `image`. */
ops_tensor per_channel(const ops_tensor *vector, const ops_tensor *image);

/* A row-major tensor as (axes before `first`, those up to `end`, the rest, 1). False, with a
 * message, for another layout. */
bool split_at_axis(const peer *p, const ops_tensor *t, int first, int end, ops_tensor *view);

#endif
