/* Convolutions. Their outputs are channels-last, and the operators after them keep that layout. */
#include "operators/product.h"

enum { PLAIN, TRANSPOSED };

/* libops reads a float image of so few channels in any layout at full speed. */
enum { FEW_CHANNELS = 4 };

static tensor in_fast_layout(planner *p, tensor x) {
    bool is_fast = x.rank < 3 || (x.dtype == OPS_F32 && x.shape[1] <= FEW_CHANNELS) ||
                   x.strides[1] == 1 || extent(x, 2, x.rank) == 1;
    return is_fast ? x : copied(p, x, channels_last(x));
}

static tensor for_each_filter(tensor t, tensor y) {
    return t.home && elements(t) == 1 ? broadcast(with_rank(t, 1), SHAPED(t.dtype, y.shape[1])) : t;
}

static void lower_conv(planner *p, const node *n) {
    tensor x = in_fast_layout(p, input(p, PRODUCT_X)), w = input(p, PRODUCT_W);
    ops_conv_args conv = ops_conv_defaults();
    conv.transposed = n->op->variant == TRANSPOSED;
    conv.groups = int_attribute(n, "group", 1);
    ints kernel = {w.rank - 2, w.shape + 2};
    window taps = conv.transposed ? transposed_window_of(n, x, kernel) : window_of(n, x, kernel);
    SET_WINDOW(conv, taps);
    conv.x = use(p, x), conv.w = use(p, w);

    ops_tensor described;
    check_ops(NULL, ops_conv_output(&conv, &described));
    tensor y = channels_last(shaped(n->outputs[0]->dtype, described.rank, described.shape));
    if (!broadcasts_to(input(p, RESIDUAL), y)) {
        unfuse(p);
        return;
    }
    y = fresh_over(p, y, input(p, RESIDUAL));
    conv.y = use(p, y), conv.bias = use(p, input(p, BIAS));
    conv.x_scale = use(p, input(p, X_SCALE));
    conv.x_zero_point = use(p, zero_point(p, n, X_ZERO));
    conv.scale = use(p, for_each_filter(input(p, W_SCALE), y));
    conv.w_zero_point = use(p, zero_point(p, n, W_ZERO));
    SET_EPILOGUE(p, n, conv);
    conv.packed = packed_weights(p, n, &conv);
    if (conv.packed)
        conv.w = NULL;
    emit(p, &conv);
    set_output(p, 0, y);
}

static bool accepts_conv(const node *n) {
    return accepts_window(n) && !has_foreign_weights(n);
}

static bool accepts_linear(const node *n) {
    return accepts_window(n) && sums_fit(n, n->inputs[3]);
}

static bool accepts_integer(const node *n) {
    return accepts_window(n) && sums_fit(n, n->inputs[1]);
}

const operation convolutions[] = {
    {"Conv", 1, FLOATS, lower_conv, PLAIN, .accepts = accepts_conv},
    {"ConvTranspose", 1, FLOATS, lower_conv, TRANSPOSED, .accepts = accepts_conv},
    {"QLinearConv", 10, BYTES, lower_conv, PLAIN, .accepts = accepts_linear, linear_slots},
    {"ConvInteger", 10, BYTES, lower_conv, PLAIN, .accepts = accepts_integer, integer_slots},
    {0},
};
