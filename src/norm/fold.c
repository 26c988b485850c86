/* Folding an inference batchnorm into the convolution before it. */
#include "core/arguments.h"
#include "core/context.h"
#include "core/overlap.h"
#include "norm/norm.h"

#include <inttypes.h>
#include <math.h>

extern const op_def conv_op;

enum { OLD_W, OLD_BIAS, SCALE, SHIFT, MEAN, VARIANCE, NEW_W, NEW_BIAS, TENSORS };

static const char *const names[TENSORS] = {"conv->w",      "conv->bias",  "scale", "shift",
                                           "running_mean", "running_var", "w",     "bias"};

static ops_status check_each(const ops_tensor *const *tensors) {
    for (int t = 0; t < TENSORS; t++) {
        if (!tensors[t] && (t == OLD_W || t >= MEAN))
            return INVALID("%s is required", names[t]);
        if (!tensors[t])
            continue;
        TRY(check_tensor(names[t], tensors[t]));
        TRY(check_float(names[t], tensors[t]));
        if (!tensors[t]->data && ops_tensor_elements(tensors[t]) > 0)
            return INVALID("%s's data is null, but its shape (%s) is not empty", names[t],
                           SHAPE_TEXT(tensors[t]));
    }
    return OPS_OK;
}

static ops_status check_shapes(const ops_conv_args *conv, const ops_tensor *const *tensors) {
    const ops_tensor *w = tensors[OLD_W];
    if (w->rank < 2)
        return INVALID("conv->w's shape (%s) must start with two axes of channels", SHAPE_TEXT(w));
    TRY(check_flag("transposed", conv->transposed));
    if (conv->groups < 1 || conv->groups > max64(w->shape[0], 1) || w->shape[0] % conv->groups)
        return INVALID("groups (%" PRId64 ") must divide the first size of conv->w (%s)",
                       conv->groups, SHAPE_TEXT(w));
    int64_t channels = conv->transposed ? w->shape[1] * conv->groups : w->shape[0], stride;
    TRY(check_shape(names[NEW_W], tensors[NEW_W], w->rank, w->shape));
    if (tensors[OLD_BIAS])
        TRY(broadcast_strides(names[OLD_BIAS], tensors[OLD_BIAS], 1, &channels, &stride));
    for (int t = SCALE; t < TENSORS; t++)
        if (tensors[t] && t != NEW_W)
            TRY(check_shape(names[t], tensors[t], 1, &channels));
    return OPS_OK;
}

static ops_status check_overlap(const ops_tensor *const *tensors) {
    for (int out = NEW_W; out < TENSORS; out++) {
        const ops_tensor *output = tensors[out];
        if (overlaps_itself(output))
            return INVALID("%s is an output, so its elements must differ", names[out]);
        for (int t = 0; t < out; t++) {
            const ops_tensor *other = tensors[t];
            bool may_be = out == NEW_W ? t == OLD_W : t == OLD_BIAS || t == SHIFT;
            bool in_place = other && may_be && other->data == output->data &&
                            other->dtype == output->dtype && same_layout(other, output);
            if (other && !in_place && tensors_overlap(output, other))
                return INVALID("%s is an output, so it must not overlap %s", names[out], names[t]);
        }
    }
    return OPS_OK;
}

static double of_channel(const ops_tensor *t, int64_t channel, double absent) {
    return t ? ops_element_get(t->dtype, t->data, t->rank ? channel * stride_of(t, 0) : 0) : absent;
}

/* Scales the weights of one output channel. */
static void scale_filter(const ops_conv_args *conv, const ops_tensor *to, int64_t channel,
                         double gain) {
    const ops_tensor *from = conv->w;
    ops_tensor filter = *from;
    int64_t first[OPS_MAX_RANK] = {channel}, index[OPS_MAX_RANK];
    filter.shape[0] = 1;
    if (conv->transposed) {
        filter.shape[0] = from->shape[0] / conv->groups, filter.shape[1] = 1;
        first[0] = channel / from->shape[1] * filter.shape[0], first[1] = channel % from->shape[1];
    }
    int64_t from_start = offset_of(from, first), to_start = offset_of(to, first);
    for (int64_t i = 0, count = ops_tensor_elements(&filter); i < count; i++) {
        unravel(i, from->rank, filter.shape, index);
        double weight =
            ops_element_get(from->dtype, from->data, from_start + offset_of(from, index));
        ops_element_set(to->dtype, to->data, to_start + offset_of(to, index), weight * gain);
    }
}

static ops_status fold(const ops_conv_args *given_conv, const ops_batchnorm_args *given_norm,
                       const ops_tensor *w, const ops_tensor *bias) {
    call first, second;
    TRY(read_call_of(&conv_op, given_conv, &first));
    TRY(read_call_of(&batchnorm_op, given_norm, &second));
    const ops_conv_args *conv = (const void *)&first.args;
    const ops_batchnorm_args *norm = (const void *)&second.args;
    if (conv->packed)
        return INVALID("conv->packed must be null: fold the plain weights, then pack them");
    const ops_tensor *const tensors[TENSORS] = {
        conv->w,           conv->bias, norm->scale, norm->shift, norm->running_mean,
        norm->running_var, w,          bias};
    TRY(check_each(tensors));
    TRY(check_shapes(conv, tensors));
    TRY(check_overlap(tensors));
    TRY(check_epsilon(norm->epsilon));
    for (int64_t c = 0; c < bias->shape[0]; c++) {
        double gain = of_channel(norm->scale, c, 1) /
                      sqrt(of_channel(norm->running_var, c, 0) + norm->epsilon);
        double centred = of_channel(conv->bias, c, 0) - of_channel(norm->running_mean, c, 0);
        ops_element_set(bias->dtype, bias->data, c * stride_of(bias, 0),
                        centred * gain + of_channel(norm->shift, c, 0));
        scale_filter(conv, w, c, gain);
    }
    return OPS_OK;
}

ops_status ops_fold_batchnorm(const ops_conv_args *conv, const ops_batchnorm_args *norm,
                              const ops_tensor *w, const ops_tensor *bias) {
    return blame("fold_batchnorm", fold(conv, norm, w, bias));
}
