/* Quantized models are mostly written as float operators between DequantizeLinear and
 * QuantizeLinear. These rules run such operators on the integers. */
#include "fusion/fusion.h"

enum { DATA, SCALE, ZERO };

static bool is_single(const value *v) {
    return !v || (v->is_constant && element_count(v) == 1);
}

static bool is_per_tensor(const node *n) {
    return is_single(n->inputs[SCALE]) && is_single(n->inputs[ZERO]);
}

/* The DequantizeLinear that gives `v` from 8-bit integers, or null. */
static const node *dequantizer(const value *v) {
    const node *n = v->producer;
    return is_op(n, "DequantizeLinear") && has_type(n->inputs[DATA], BYTES) ? n : NULL;
}

static bool is_per_output(const node *product, const node *weights) {
    int rank = weights->inputs[DATA]->rank;
    int64_t axis = int_attribute(weights, "axis", 1);
    bool outputs_first = is_op(product, "Conv") || int_attribute(product, "transB", 0);
    return rank >= 2 && !int_attribute(weights, "block_size", 0) &&
           (axis < 0 ? axis + rank : axis) == (outputs_first ? 0 : rank - 1);
}

static bool reads_constants(const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && !n->inputs[i]->is_constant)
            return false;
    return true;
}

void fuse_dequantize(graph *g, node *last) {
    if (!is_op(last, "Conv") && !is_op(last, "MatMul") && !is_op(last, "Gemm"))
        return;
    const node *x = dequantizer(last->inputs[PRODUCT_X]), *w = dequantizer(last->inputs[PRODUCT_W]);
    if (!x || !w || !is_per_tensor(x) || !(is_per_tensor(w) || is_per_output(last, w)) ||
        !sums_fit(last, w->inputs[DATA]))
        return;
    node fused = copy_node(g, last);
    value **in = fused.inputs;
    in[PRODUCT_X] = x->inputs[DATA], in[X_SCALE] = x->inputs[SCALE], in[X_ZERO] = x->inputs[ZERO];
    in[PRODUCT_W] = w->inputs[DATA], in[W_SCALE] = w->inputs[SCALE], in[W_ZERO] = w->inputs[ZERO];
    in[PRODUCT_W]->readers++;
    /* The bias stays a float, whatever its scale, and is computed once. */
    if (in[BIAS] && in[BIAS]->producer && reads_constants(in[BIAS]->producer))
        in[BIAS]->is_early = true;
    replace(g, last, fused);
    last->unfused = NULL; /* this fusion suits every shape */
    if (!is_live(w) && in[PRODUCT_W]->is_constant)
        release_constant(in[PRODUCT_W]);
}

/* Dynamically quantized models have Mul(Cast(MatMulInteger), scale). */
void fuse_rescaling(graph *g, node *last) {
    for (int side = 0; side < 2 && is_op(last, "Mul"); side++) {
        const node *cast = private_producer(last->inputs[side]);
        const node *product = is_op(cast, "Cast") ? private_producer(cast->inputs[0]) : NULL;
        if (is_op(product, "MatMulInteger") && has_type(last->outputs[0], FLOATS)) {
            node fused = copy_node(g, product);
            fused.inputs[W_SCALE] = last->inputs[1 - side];
            replace(g, last, fused);
        }
    }
}

static bool only_selects(const node *n) {
    return is_op(n, "MaxPool") || is_op(n, "Reshape") || is_op(n, "Flatten") ||
           is_op(n, "Transpose") || is_op(n, "Squeeze") || is_op(n, "Unsqueeze");
}

static bool undoes(const node *quantize, const node *dequantize) {
    float scales[2], zeros[2] = {0};
    if (!dequantize || !is_per_tensor(dequantize) ||
        dequantize->inputs[DATA]->dtype != quantize->outputs[0]->dtype)
        return false;
    const node *both[] = {quantize, dequantize};
    for (int i = 0; i < 2; i++) {
        is_scalar(both[i]->inputs[SCALE], &scales[i]);
        is_scalar(both[i]->inputs[ZERO], &zeros[i]);
    }
    return scales[0] > 0 && scales[0] == scales[1] && zeros[0] == zeros[1];
}

void fuse_quantize(graph *g, node *last) {
    const node *before =
        is_op(last, "QuantizeLinear") ? private_producer(last->inputs[DATA]) : NULL;
    if (!before || !is_per_tensor(last))
        return;
    node fused = copy_node(g, before);
    if ((is_convolution(before) || is_matrix_product(before)) &&
        has_type(before->inputs[PRODUCT_X], BYTES))
        fused.inputs[Y_SCALE] = last->inputs[SCALE], fused.inputs[Y_ZERO] = last->inputs[ZERO];
    else if (only_selects(before) && undoes(last, dequantizer(before->inputs[DATA])))
        fused.inputs[DATA] = before->inputs[DATA]->producer->inputs[DATA];
    else
        return;
    replace(g, last, fused);
}
