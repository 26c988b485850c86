/* Packing constant weights. */
#include "core/packed.h"

#include "tune/tuner.h"

static ops_status store_weights(ops_context *context, const call *c, const plan *p,
                                ops_packed *packed) {
    const ops_tensor *w = operand_of(c, c->op->weights);
    const weight_layout *layout = packed->format.layout;
    size_t before = 0;
    packed->bytes = layout
                        ? layout->bytes(&context->machine, &p->problem, w, packed->format.variant)
                        : ops_tensor_bytes(w, &before);
    TRY(allocate(&packed->device_allocator, packed->bytes, &packed->memory));
    packed->weights.data = (char *)packed->memory + before;
    if (ops_tensor_elements(w) == 0)
        return OPS_OK;

    if (layout) {
        config all_threads = {.workers = context->machine.threads};
        launch l = launch_of(context, p);
        l.config = &all_threads;
        TRY(layout->pack(&l, w, packed->format.variant, packed->memory));
    } else {
        TRY(context->device->copy(context, packed->memory, (char *)w->data - before,
                                  packed->bytes));
    }
    /* Other streams may use the result, and the caller may free the original. */
    return context->device->synchronize ? context->device->synchronize(context) : OPS_OK;
}

ops_status pack_for_plan(ops_context *context, const call *c, const plan *p, ops_packed **result) {
    const op_def *op = c->op;
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof(ops_packed), &memory));
    ops_packed *packed = memory;
    *packed = (ops_packed){
        .op = op,
        .weights = *operand_of(c, op->weights),
        .format = p->config.format,
        .arrangement = op->weight_arrangement ? op->weight_arrangement(&c->args) : 0,
        .machine = context->machine,
        .allocator = context->options.allocator,
        .device_allocator = context->options.device_allocator,
    };
    ops_status status = enter_device(context);
    if (status == OPS_OK) {
        status = store_weights(context, c, p, packed);
        leave_device(context);
    }
    if (status == OPS_OK)
        *result = packed;
    else
        ops_packed_destroy(packed);
    return status;
}

static ops_status pack(ops_context *context, const call *c, ops_packed **result) {
    if (!c->op->packed_offset)
        return UNSUPPORTED("this operator has no weights to pack");
    if (c->packed)
        return INVALID("packed must be null when packing");
    /* A plugin reads only plain weights, which the empty configuration stands for. */
    plan p = {0};
    TRY(context->delegate ? analyze_call(c, &p.problem)
                          : decide_plan(context, c, PLAN_TO_PACK, &p));
    TRY(check_data_pointer(c, c->op->weights));
    return pack_for_plan(context, c, &p, result);
}

ops_status ops_pack(ops_context *context, const void *args, ops_packed **packed) {
    REQUIRE(context);
    if (!packed)
        return report(context, INVALID("pack: the result pointer is null"));
    *packed = NULL;
    call c;
    TRY(report(context, read_call(args, &c)));
    return report(context, blame(c.op->name, pack(context, &c, packed)));
}

void ops_packed_destroy(ops_packed *packed) {
    if (!packed)
        return;
    release(&packed->device_allocator, packed->memory);
    ops_allocator allocator = packed->allocator;
    release(&allocator, packed);
}

size_t ops_packed_bytes(const ops_packed *packed) {
    return packed ? packed->bytes : 0;
}
