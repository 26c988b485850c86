/* Convolutions. Their outputs are channels-last, and the operators after them keep that layout. */
#include "operators/operators.h"

enum { PLAIN, TRANSPOSED };
enum { X, W, BIAS };

/* libops reads an image of so few channels in any layout at full speed. */
enum { FEW_CHANNELS = 4 };

static tensor in_fast_layout(planner *p, tensor x) {
    bool is_fast =
        x.rank < 3 || x.shape[1] <= FEW_CHANNELS || x.strides[1] == 1 || extent(x, 2, x.rank) == 1;
    return is_fast ? x : copied(p, x, channels_last(x));
}

static void lower_conv(planner *p, const node *n) {
    tensor x = in_fast_layout(p, input(p, X)), w = input(p, W), residual = input(p, FUSED_RESIDUAL);
    ops_conv_args conv = ops_conv_defaults();
    conv.transposed = n->op->variant == TRANSPOSED;
    conv.groups = int_attribute(n, "group", 1);
    ints kernel = {w.rank - 2, w.shape + 2};
    window taps = conv.transposed ? transposed_window_of(n, x, kernel) : window_of(n, x, kernel);
    SET_WINDOW(conv, taps);
    conv.x = use(p, x), conv.w = use(p, w), conv.bias = use(p, input(p, BIAS));

    ops_tensor described;
    check_ops(NULL, ops_conv_output(&conv, &described));
    tensor y = channels_last(shaped(OPS_F32, described.rank, described.shape));
    if (!epilogue_fits(p, y)) {
        unfuse(p);
        return;
    }
    y = fresh_over(p, y, residual);
    conv.y = use(p, y), conv.residual = use(p, residual);
    conv.residual_mode = n->residual_mode;
    SET_ACTIVATION(conv, n->act);
    conv.packed = packed_weights(p, n, W, &conv);
    if (conv.packed)
        conv.w = NULL;
    emit(p, &conv);
    set_output(p, 0, y);
}

const operation convolutions[] = {
    {"Conv", 1, FLOATS, lower_conv, PLAIN, .accepts = accepts_window},
    {"ConvTranspose", 1, FLOATS, lower_conv, TRANSPOSED, .accepts = accepts_window},
    {0},
};
