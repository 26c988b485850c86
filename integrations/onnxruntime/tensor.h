/* Tensors while planning, when shapes are known but addresses are not. A layout is only a choice of
 * strides, so most rearrangements are new views of the same buffer. */
#ifndef PROVIDER_TENSOR_H
#define PROVIDER_TENSOR_H

#include "graph.h"

typedef struct buffer {
    char *base; /* for a constant or an early value from the start, otherwise only in a run */
    int64_t bytes;
    struct operand *operands; /* its views in the steps of a plan */

    bool in_arena;
    int first, last;      /* the nodes that use it, as counted while lowering */
    struct buffer *donor; /* whose place it can take, if nobody reads that later */
    int64_t offset;       /* in the arena */
    struct buffer *next;
} buffer;

typedef struct tensor {
    ops_dtype dtype;
    int rank;
    int64_t shape[OPS_MAX_RANK], strides[OPS_MAX_RANK];
    buffer *home;   /* null: the tensor is absent, or only describes a shape */
    int64_t offset; /* in elements */
} tensor;

/* A dense tensor without a home. */
tensor shaped(ops_dtype dtype, int rank, const int64_t *shape);
#define SHAPED(dtype, ...)                                                                         \
    shaped(dtype, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* The product of the sizes of axes [first, end). */
int64_t extent(tensor t, int first, int end);
int64_t elements(tensor t);

/* An axis from 0, given one that may count from the end. */
int axis_of(int64_t axis, int rank);

/* A set of such axes, one bit each. */
unsigned axis_set(ints axes, int rank);

/* These give `t` new strides, without gaps. */
tensor dense(tensor t);
tensor channels_last(tensor t);
tensor laid_out_like(tensor t, tensor model); /* of the same rank */

bool same_shape(tensor a, tensor b);
bool same_layout(tensor a, tensor b);
bool broadcasts_to(tensor from, tensor to);

/* Views. */
tensor permuted(tensor t, const int64_t *order);
#define PERMUTED(t, ...) permuted(t, (int64_t[OPS_MAX_RANK]){__VA_ARGS__})
tensor transposed(tensor t); /* the last two axes */
tensor sliced(tensor t, int axis, int64_t first, int64_t count);
tensor stepped(tensor t, int axis, int64_t first, int64_t count, int64_t stride);
tensor with_axis(tensor t, int axis); /* a new one of size 1 */
tensor without_axis(tensor t, int axis);
tensor with_rank(tensor t, int rank);  /* after new leading axes */
tensor broadcast(tensor t, tensor to); /* which it must broadcast to */

/* Gives `to`, which has as many elements, the memory of `t`, if strides can express that. */
bool view_as(tensor t, tensor *to);

#endif
