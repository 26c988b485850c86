/* What convolutions and matrix products share. Every form of either, float or quantized, has its
 * inputs in the same slots, and fusion fills more of them:
 *
 *     y = quantize(act((dequantize(x) . dequantize(w) + bias) * gain + residual)) */
#ifndef PROVIDER_PRODUCT_H
#define PROVIDER_PRODUCT_H

#include "operators/operators.h"

enum {
    PRODUCT_X,
    PRODUCT_W,
    BIAS,
    X_SCALE,
    X_ZERO,
    W_SCALE,
    W_ZERO,
    Y_SCALE,
    Y_ZERO,
    GAIN,
    RESIDUAL
};

/* For the QLinear operators, and for those that give integer sums. */
extern const int linear_slots[], integer_slots[];

/* Either takes null. */
bool is_convolution(const node *n);
bool is_matrix_product(const node *n);

/* Whether the sums over these 8-bit weights are too short to overflow, as far as is known. */
bool sums_fit(const node *n, const value *w);

/* If ONNX Runtime dequantizes the weights, it may fuse that with the product. */
bool has_foreign_weights(const node *n);

/* Absent if it is a constant of zeros. */
tensor zero_point(const planner *p, const node *n, int slot);

/* The packed form of the weights of the call in `args`; null unless they are constant. */
const ops_packed *packed_weights(planner *p, const node *n, void *args);

/* The parts of an epilogue that both argument structs take alike. */
#define SET_EPILOGUE(p, n, args)                                                                   \
    (SET_ACTIVATION(args, (n)->act), (args).residual_mode = (n)->residual_mode,                    \
     (args).residual = use(p, input(p, RESIDUAL)), (args).y_scale = use(p, input(p, Y_SCALE)),     \
     (args).y_zero_point = use(p, input(p, Y_ZERO)))

#endif
