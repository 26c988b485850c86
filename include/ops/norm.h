/* Normalization. Each operator cuts x into groups of elements, and computes
 *
 *     norm(x) = (x - mean) * inv_std * scale + shift,    inv_std = 1 / sqrt(variance + epsilon)
 *
 * with the mean and the biased variance of each group. The variance does not cancel, however large
 * the mean. An empty group has mean 0 and variance 0. Only x and y are required; the outputs `mean`
 * and `inv_std` save the statistics for a backward pass. Any strides work.
 *
 * Types     x, y, residual and sum have one of f32, f16 and bf16, and each other tensor has that
 *           type or f32.
 * In place  x may be y; each operator names its other forms.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, a negative epsilon, or operands that
 *           overlap; OPS_UNSUPPORTED for types that the device lacks. */
#ifndef OPS_NORM_H
#define OPS_NORM_H

#include <ops/conv.h>

/* Batchnorm: y = act(norm(x) + residual), where a group is one channel of all images.
 *
 * Inference takes running_mean and running_var as the statistics, and writes only y. Training takes
 * the batch's own, and can also write
 *
 *     next_mean = (1 - momentum) * running_mean + momentum * mean
 *
 * and next_var likewise from the unbiased variance. An empty batch passes both on unchanged.
 *
 * Shapes    x and y are (N, C, ...), and residual broadcasts to them. All others are (C).
 * In place  residual may be y, running_mean may be next_mean, and running_var may be next_var. */
typedef struct ops_batchnorm_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *shift, *residual, *running_mean, *running_var;
    const ops_tensor *y, *mean, *inv_std, *next_mean, *next_var;

    int32_t training;
    int32_t biased_var; /* 1: next_var takes the biased variance, as in ONNX */
    float epsilon;
    float momentum; /* the weight of the new batch, as in PyTorch; ONNX's is 1 minus this */
    ops_activation act;
    float clamp_min, clamp_max, slope;
} ops_batchnorm_args;

static inline ops_batchnorm_args ops_batchnorm_defaults(void) {
    static ops_batchnorm_args zeros;
    ops_batchnorm_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_BATCHNORM;
    args.epsilon = 1e-5F;
    args.momentum = 0.1F;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_batchnorm(ops_context *context, const ops_batchnorm_args *args);

/* Writes the weights and the bias with which a convolution alone gives what it gave when followed
 * by an inference batchnorm. Of `conv` it reads w, bias, groups and transposed; of `norm`, scale,
 * shift, the running statistics and epsilon.
 *
 * All tensors are in host memory, of any float types. w has the shape of conv->w and may be it;
 * bias is (K) and may be conv->bias or norm->shift. The message of a failure is
 * ops_last_error(NULL). */
OPS_API ops_status ops_fold_batchnorm(const ops_conv_args *conv, const ops_batchnorm_args *norm,
                                      const ops_tensor *w, const ops_tensor *bias);

/* Groupnorm: y = act(norm(x) + residual), where a group is C / groups adjacent channels of one
 * image. With a group for each channel it is instance norm.
 *
 * Shapes    x and y are (N, C, ...), and residual broadcasts to them. scale and shift are (C); mean
 *           and inv_std are (N, groups).
 * In place  residual may be y. */
typedef struct ops_groupnorm_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *shift, *residual;
    const ops_tensor *y, *mean, *inv_std;

    int32_t groups; /* divides C; 0 stands for C, which is instance norm */
    float epsilon;
    ops_activation act;
    float clamp_min, clamp_max, slope;
} ops_groupnorm_args;

static inline ops_groupnorm_args ops_groupnorm_defaults(void) {
    static ops_groupnorm_args zeros;
    ops_groupnorm_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_GROUPNORM;
    args.epsilon = 1e-5F;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_groupnorm(ops_context *context, const ops_groupnorm_args *args);

/* Layernorm: y = norm(x + residual), where a group spans the axes from `axis` to the last. The
 * output `sum` receives x + residual; y comes from that sum in f32, not as rounded to sum's type.
 *
 * Shapes    x, y and sum have one shape; scale, shift and residual broadcast to it. mean and
 *           inv_std have that shape with 1 from `axis` on.
 * In place  residual may be sum. */
typedef struct ops_layernorm_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *shift, *residual;
    const ops_tensor *y, *sum, *mean, *inv_std;

    int32_t axis; /* a negative one counts from the end */
    float epsilon;
} ops_layernorm_args;

static inline ops_layernorm_args ops_layernorm_defaults(void) {
    static ops_layernorm_args zeros;
    ops_layernorm_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_LAYERNORM;
    args.axis = -1;
    args.epsilon = 1e-5F;
    return args;
}

OPS_API ops_status ops_layernorm(ops_context *context, const ops_layernorm_args *args);

/* RMSnorm: layernorm without a shift, that takes the mean to be 0. So the variance is the mean of
 * the squares. */
typedef struct ops_rmsnorm_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *residual;
    const ops_tensor *y, *sum, *inv_std;

    int32_t axis;
    float epsilon;
} ops_rmsnorm_args;

static inline ops_rmsnorm_args ops_rmsnorm_defaults(void) {
    static ops_rmsnorm_args zeros;
    ops_rmsnorm_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_RMSNORM;
    args.axis = -1;
    args.epsilon = 1e-5F;
    return args;
}

OPS_API ops_status ops_rmsnorm(ops_context *context, const ops_rmsnorm_args *args);

#endif
