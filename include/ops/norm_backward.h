/* The gradients of the norms of ops/norm.h, from the statistics that the forward call saved. With
 *
 *     normal = (x - mean) * inv_std,    dz = dy * act'(normal * scale + shift + residual),
 *     g = dz * scale
 *
 * and averages over each group,
 *
 *     dx = inv_std * (g - average(g) - normal * average(g * normal))
 *     dscale = dz * normal,    dshift = dz,    dresidual = dz
 *
 * where the last three are summed over the axes along which they are broadcast. An empty sum is 0.
 *
 * Members with the forward call's names have its values. x, dy and the statistics are required.
 * Each gradient is optional, and none needs its tensor: a missing scale is 1, and the shift and the
 * residual matter only to an activation. `accumulate` adds every gradient to what its tensor holds.
 *
 * Shapes    dy and dx have the shape of x, and each other gradient one that its tensor has or could
 *           have. Any strides work.
 * Types     x, residual, dy, dsum, dx and dresidual have one of f32, f16 and bf16, and each other
 *           tensor has that type or f32. Sums are in f32 or better.
 * In place  Never.
 * Errors    Those of the forward operator. */
#ifndef OPS_NORM_BACKWARD_H
#define OPS_NORM_BACKWARD_H

#include <ops/norm.h>

/* Training takes mean and inv_std. Inference takes running_mean, running_var and epsilon instead;
 * they are constants, so dx = inv_std * g. */
typedef struct ops_batchnorm_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *shift, *residual, *mean, *inv_std, *running_mean, *running_var;
    const ops_tensor *dy;
    const ops_tensor *dx, *dscale, *dshift, *dresidual;

    int32_t training;
    float epsilon;
    ops_activation act;
    float clamp_min, clamp_max, slope;
    int32_t accumulate;
    int32_t reserved; /* 0 */
} ops_batchnorm_backward_args;

static inline ops_batchnorm_backward_args ops_batchnorm_backward_defaults(void) {
    static ops_batchnorm_backward_args zeros;
    ops_batchnorm_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_BATCHNORM_BACKWARD;
    args.epsilon = 1e-5F;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_batchnorm_backward(ops_context *context,
                                          const ops_batchnorm_backward_args *args);

typedef struct ops_groupnorm_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *shift, *residual, *mean, *inv_std, *dy;
    const ops_tensor *dx, *dscale, *dshift, *dresidual;

    int32_t groups;
    ops_activation act;
    float clamp_min, clamp_max, slope;
    int32_t accumulate;
} ops_groupnorm_backward_args;

static inline ops_groupnorm_backward_args ops_groupnorm_backward_defaults(void) {
    static ops_groupnorm_backward_args zeros;
    ops_groupnorm_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_GROUPNORM_BACKWARD;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_groupnorm_backward(ops_context *context,
                                          const ops_groupnorm_backward_args *args);

/* Layernorm has no activation, and adds its residual first. So x + residual stands for x in the
 * formulas, and the forward `sum` may be given as x in place of the two. The optional dsum, of x's
 * shape, is the gradient that reaches `sum`, and is added to dx. dresidual is dx, summed over the
 * axes along which it is broadcast. */
typedef struct ops_layernorm_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *residual, *mean, *inv_std, *dy, *dsum;
    const ops_tensor *dx, *dscale, *dshift, *dresidual;

    int32_t axis;
    int32_t accumulate;
} ops_layernorm_backward_args;

static inline ops_layernorm_backward_args ops_layernorm_backward_defaults(void) {
    static ops_layernorm_backward_args zeros;
    ops_layernorm_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_LAYERNORM_BACKWARD;
    args.axis = -1;
    return args;
}

OPS_API ops_status ops_layernorm_backward(ops_context *context,
                                          const ops_layernorm_backward_args *args);

/* As layernorm, with 0 for the mean and for average(g). */
typedef struct ops_rmsnorm_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *scale, *residual, *inv_std, *dy, *dsum;
    const ops_tensor *dx, *dscale, *dresidual;

    int32_t axis;
    int32_t accumulate;
} ops_rmsnorm_backward_args;

static inline ops_rmsnorm_backward_args ops_rmsnorm_backward_defaults(void) {
    static ops_rmsnorm_backward_args zeros;
    ops_rmsnorm_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_RMSNORM_BACKWARD;
    args.axis = -1;
    return args;
}

OPS_API ops_status ops_rmsnorm_backward(ops_context *context,
                                        const ops_rmsnorm_backward_args *args);

#endif
