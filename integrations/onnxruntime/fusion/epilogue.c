/* A product takes in the nodes after it, for as long as they follow the order of libops' epilogue:
 *
 *     batchnorm or bias -> gain -> residual -> activation -> residual, if there was none */
#include "fusion/fusion.h"

enum { NONE = -1 };
enum { NORM_SCALE = 1, NORM_SHIFT, NORM_MEAN, NORM_VARIANCE, NORM_INPUTS };

/* The epilogue of a product with an integer result is closed. */
static bool is_float_product(const node *n) {
    return n && (is_convolution(n) || is_matrix_product(n)) && has_type(n->outputs[0], FLOATS);
}

static bool is_channel_norm(const node *n) {
    return is_op(n, "BatchNormalization") || is_op(n, "InstanceNormalization") ||
           is_op(n, "GroupNormalization");
}

static bool are_constants(const node *n, int first, int end) {
    for (int i = first; i < end; i++)
        if (n->inputs[i] && !n->inputs[i]->is_constant)
            return false;
    return true;
}

void fold_batchnorm(graph *g, node *last) {
    const node *conv = is_op(last, "BatchNormalization") ? private_producer(last->inputs[0]) : NULL;
    if (!conv || !is_convolution(conv) || !are_constants(conv, PRODUCT_W, BIAS + 1) ||
        !are_constants(last, NORM_SCALE, NORM_INPUTS))
        return;
    ops_tensor w = constant_tensor(conv->inputs[PRODUCT_W]), bias, statistics[NORM_INPUTS];
    ops_conv_args filter = ops_conv_defaults();
    filter.w = &w;
    if (conv->inputs[BIAS])
        bias = constant_tensor(conv->inputs[BIAS]), filter.bias = &bias;
    filter.groups = int_attribute(conv, "group", 1);
    filter.transposed = is_op(conv, "ConvTranspose");

    for (int i = NORM_SCALE; i < NORM_INPUTS; i++)
        statistics[i] = constant_tensor(last->inputs[i]);
    ops_batchnorm_args norm = ops_batchnorm_defaults();
    norm.scale = &statistics[NORM_SCALE], norm.shift = &statistics[NORM_SHIFT];
    norm.running_mean = &statistics[NORM_MEAN], norm.running_var = &statistics[NORM_VARIANCE];
    norm.epsilon = float_attribute(last, "epsilon", norm.epsilon);

    node fused = copy_node(g, conv);
    fused.inputs[PRODUCT_W] = new_constant(g, conv->inputs[PRODUCT_W]);
    fused.inputs[BIAS] = new_constant(g, last->inputs[NORM_SHIFT]);
    ops_tensor new_w = constant_tensor(fused.inputs[PRODUCT_W]);
    ops_tensor new_bias = constant_tensor(fused.inputs[BIAS]);
    check_ops(NULL, ops_fold_batchnorm(&filter, &norm, &new_w, &new_bias));
    release_constant(conv->inputs[PRODUCT_W]); /* this fusion suits every shape */
    replace(g, last, fused);
}

/* Where the other operand of an Add or a Mul can go in a product's epilogue; NONE if nowhere. */
static int slot_for(const node *product, bool adds, const value *other) {
    value *const *in = product->inputs;
    if (in[RESIDUAL])
        return NONE;
    if (product->act.kind != OPS_ACT_NONE)
        return RESIDUAL;
    if (is_matrix_product(product) && other->is_constant && !in[GAIN]) {
        if (adds && !in[BIAS] && float_attribute(product, "beta", 1) == 1)
            return BIAS;
        if (!adds && has_type(in[PRODUCT_X], FLOATS))
            return GAIN;
    }
    return adds ? RESIDUAL : NONE;
}

static void fuse_operand(graph *g, node *last) {
    for (int side = 0; side < 2; side++) {
        const node *product = private_producer(last->inputs[side]);
        bool adds = is_op(last, "Add");
        int slot =
            is_float_product(product) ? slot_for(product, adds, last->inputs[1 - side]) : NONE;
        if (slot == NONE)
            continue;
        node fused = copy_node(g, product);
        fused.inputs[slot] = last->inputs[1 - side];
        if (fused.act.kind != OPS_ACT_NONE)
            fused.residual_mode = adds ? OPS_RESIDUAL_ADD_AFTER : OPS_RESIDUAL_MUL_AFTER;
        replace(g, last, fused);
        return;
    }
}

void fuse_epilogue(graph *g, node *last) {
    activation act;
    if (is_op(last, "Add") || is_op(last, "Mul")) {
        fuse_operand(g, last);
    } else if (is_fusable_activation(last, &act)) {
        const node *before = private_producer(last->inputs[0]);
        if ((is_float_product(before) || is_channel_norm(before)) &&
            before->act.kind == OPS_ACT_NONE) {
            node fused = copy_node(g, before);
            fused.act = act;
            replace(g, last, fused);
        }
    }
}
