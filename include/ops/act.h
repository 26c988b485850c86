/* Activation: y = act(x), element by element. ops/epilogue.h gives each function's formula.
 *
 * Shapes    x and y have one shape, and slopes broadcasts to it: (C, 1, 1) for a slope for each
 *           channel of an image. Any strides work.
 * Types     All have one of f32, f16 and bf16, computed in f32.
 * In place  x may be y.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, a bad parameter, or operands that
 *           overlap; OPS_UNSUPPORTED for types that the device lacks. */
#ifndef OPS_ACT_H
#define OPS_ACT_H

#include <ops/call.h>
#include <ops/epilogue.h>

typedef struct ops_act_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    const ops_tensor *slopes; /* of OPS_ACT_PRELU; otherwise null */

    ops_activation act;
    float clamp_min, clamp_max, slope;
    float elu_alpha;
    float gate_slope, gate_offset; /* 1/6 and 1/2 as in PyTorch; ONNX's default slope is 0.2 */
    float softplus_beta;           /* above 0 */
} ops_act_args;

static inline ops_act_args ops_act_defaults(void) {
    static ops_act_args zeros;
    ops_act_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_ACT;
    args.clamp_max = 6;
    args.slope = 0.01F;
    args.elu_alpha = args.softplus_beta = 1;
    args.gate_slope = 1.0F / 6;
    args.gate_offset = 0.5F;
    return args;
}

OPS_API ops_status ops_act(ops_context *context, const ops_act_args *args);

#endif
