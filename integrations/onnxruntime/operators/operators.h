/* The families of operators, and what they share. */
#ifndef PROVIDER_OPERATORS_H
#define PROVIDER_OPERATORS_H

#include "plan.h"

/* Each list ends with an entry of zeros. */
extern const operation activations[], arithmetic[], attentions[], convolutions[], logic[],
    matrix_products[], movements[], norms[], pools[], quantizers[], reductions[], resizes[],
    views[];

/* What fusion makes of patterns of nodes. */
extern const operation fused_activation, fused_attention, fused_layernorm, fused_rmsnorm;

/* Whether a node is an activation that an epilogue can apply, and which. */
bool is_fusable_activation(const node *n, activation *act);

/* For any argument struct that has an activation. */
#define SET_ACTIVATION(args, from)                                                                 \
    ((args).act = (from).kind, (args).clamp_min = (from).clamp_min,                                \
     (args).clamp_max = (from).clamp_max, (args).slope = (from).slope)

/* The shape to which both broadcast, in the layout of the larger. */
tensor common_shape(planner *p, tensor a, tensor b);

/* These add steps. */
void copy(planner *p, tensor from, tensor to);
tensor copied(planner *p, tensor from, tensor layout);
tensor reshaped(planner *p, tensor t, tensor shape); /* a view where that is possible */
tensor combined(planner *p, ops_binary_fn fn, tensor a, tensor b);
tensor joined(planner *p, const tensor *parts, int count, int axis);
void fill(planner *p, tensor t, float number);

/* libops gives a value for an index outside [lowest, end), where ONNX wants an error. */
void check_indices(planner *p, tensor indices, int64_t lowest, int64_t end);

/* The window of a convolution or a pool, along each spatial axis. */
typedef struct window {
    int64_t kernel[OPS_MAX_SPATIAL], stride[OPS_MAX_SPATIAL], dilation[OPS_MAX_SPATIAL];
    int64_t pad_before[OPS_MAX_SPATIAL], pad_after[OPS_MAX_SPATIAL];
} window;

window window_of(const node *n, tensor x, ints kernel);
window transposed_window_of(const node *n, tensor x, ints kernel);
bool accepts_window(const node *n);

#define SET_WINDOW(args, from)                                                                     \
    (memcpy((args).stride, (from).stride, sizeof(from).stride),                                    \
     memcpy((args).dilation, (from).dilation, sizeof(from).dilation),                              \
     memcpy((args).pad_before, (from).pad_before, sizeof(from).pad_before),                        \
     memcpy((args).pad_after, (from).pad_after, sizeof(from).pad_after))

#endif
