/* The public entry for chains of convolutions. */
#include "conv/strips.h"

#include "core/plan_cache.h"

#include <string.h>

extern const op_def conv_op;

static bool same_tensor(const ops_tensor *a, const ops_tensor *b) {
    bool same = a->data == b->data && a->dtype == b->dtype && a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->shape[axis] == b->shape[axis] && stride_of(a, axis) == stride_of(b, axis);
    return same;
}

static ops_status check_layer(chain *c, int index, const ops_conv_args *args) {
    call *layer = &c->calls[index];
    const plan *p;
    TRY(read_call_of(&conv_op, args, layer));
    TRY(find_plan(c->context, layer, &p));
    if (!p->nothing_to_do)
        TRY(bind_operands(layer, p, &c->launches[index]));
    if (index > 0 && !same_tensor(layer_of(c, index)->x, layer_of(c, index - 1)->y))
        return INVALID("x must be the y of the layer before");
    return OPS_OK;
}

static ops_status check_chain(chain *c, const ops_conv_args *const *layers) {
    static const char *const names[OPS_MAX_CHAIN] = {"layer 0", "layer 1", "layer 2", "layer 3"};
    REQUIRE(layers);
    if (c->count < 1 || c->count > OPS_MAX_CHAIN)
        return INVALID("count (%d) must be from 1 to %d", c->count, OPS_MAX_CHAIN);
    for (int i = 0; i < c->count; i++)
        TRY(blame(names[i], check_layer(c, i, layers[i])));
    return OPS_OK;
}

/* Whether the spans of two tensors meet, even if their elements do not. */
static bool may_meet(const ops_tensor *a, const ops_tensor *b) {
    if (!a || !b)
        return false;
    size_t a_before, b_before;
    size_t a_bytes = ops_tensor_bytes(a, &a_before), b_bytes = ops_tensor_bytes(b, &b_before);
    uintptr_t a_start = (uintptr_t)a->data - a_before, b_start = (uintptr_t)b->data - b_before;
    return a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

static bool layer_allows_strips(const chain *c, int index) {
    const ops_conv_args *layer = layer_of(c, index), *last = layer_of(c, c->count - 1);
    const ops_tensor *x = layer->x, *residual = layer->residual;
    if (!c->calls[index].packed || layer->transposed || layer->reproducible || x->rank != 4 ||
        x->strides[1] != 1 || !ops_tensor_elements(x) || !ops_tensor_elements(layer->y))
        return false;
    /* Every row of y has a row of x in its window, and the windows leave none of those out. */
    int64_t span = (layer->w->shape[2] - 1) * layer->dilation[0] + 1;
    if (layer->pad_before[0] < 0 || layer->pad_after[0] < 0 || layer->pad_before[0] >= span ||
        layer->pad_after[0] >= span || (index > 0 && layer->stride[0] > span))
        return false;
    if (layer != last)
        return !residual && layer->beta == 0 && !may_meet(layer->y, last->residual) &&
               (last->beta == 0 || !may_meet(layer->y, last->y));
    return !residual ||
           (residual->rank == 4 && !memcmp(residual->shape, layer->y->shape, 4 * sizeof(int64_t)));
}

static bool allows_strips(const chain *c) {
    const ops_context *context = c->context;
    if (c->count < 2 || context->device != &cpu_device || context->options.log ||
        context->delegate || *context->forced_solver ||
        may_meet(layer_of(c, 0)->x, layer_of(c, c->count - 1)->y))
        return false;
    for (int i = 0; i < c->count; i++)
        if (!layer_allows_strips(c, i))
            return false;
    return true;
}

ops_status ops_conv_chain(ops_context *context, const ops_conv_args *const *layers, int count) {
    REQUIRE(context);
    chain c = {.context = context, .count = count};
    TRY(report(context, blame("conv_chain", check_chain(&c, layers))));
    if (allows_strips(&c) && run_in_strips(&c))
        return OPS_OK;
    for (int i = 0; i < count; i++)
        TRY(ops_conv(context, layers[i]));
    return OPS_OK;
}
