/* Packing constant weights. */
#include "core/packed.h"

#include "tune/tuner.h"

ops_status adopt_packed(call *c, const ops_packed *packed) {
    const op_def *op = c->op;
    if (packed->op != op)
        return INVALID("packed holds the weights of a %s", packed->op->name);
    EACH_IN_MASK(i, packed->stands_for) {
        const ops_tensor **given = operand_slot(op, &c->args, i), *stored = &packed->stored[i];
        const char *name = op->operands[i].name;
        if (*given && !stored->dtype)
            return INVALID("%s must be null, as it was when the weights were packed", name);
        if (*given && ((*given)->dtype != stored->dtype || !same_shape(stored, *given)))
            return INVALID("%s must be null or like the packed weights (%s, %s)", name,
                           SHAPE_TEXT(stored), dtype_names[stored->dtype]);
        *given = stored->dtype ? stored : NULL;
    }
    *packed_slot(op, &c->args) = c->packed = packed;
    return OPS_OK;
}

static bool is_copied(const call *c, const weight_layout *layout, int operand) {
    return is_packable(c->op, operand) && operand_of(c, operand) &&
           !(layout && (operand == c->op->weights || layout->holds_scales));
}

/* The memory holds what the layout makes, and then the plain copies, which begin at `starts`. */
static size_t plan_memory(const machine *m, const call *c, const plan *p, size_t *starts) {
    weight_format format = p->config.format;
    const ops_tensor *w = operand_of(c, c->op->weights);
    size_t bytes = format.layout ? format.layout->bytes(m, &p->problem, w, format.variant) : 0;
    for (int i = 0; i < c->op->operand_count; i++)
        if (is_copied(c, format.layout, i)) {
            starts[i] = (size_t)round_up((int64_t)bytes, DEVICE_ALIGNMENT);
            bytes = starts[i] + ops_tensor_bytes(operand_of(c, i), NULL);
        }
    return bytes;
}

static ops_status store_weights(ops_context *context, const call *c, const plan *p,
                                ops_packed *packed) {
    const weight_layout *layout = packed->format.layout;
    size_t starts[OPS_MAX_OPERANDS] = {0};
    packed->bytes = plan_memory(&context->machine, c, p, starts);
    TRY(allocate(&packed->device_allocator, packed->bytes, &packed->memory));
    for (int i = 0; i < c->op->operand_count; i++) {
        const ops_tensor *original = operand_of(c, i);
        if (!original || !is_packable(c->op, i))
            continue;
        size_t before = 0,
               bytes = is_copied(c, layout, i) ? ops_tensor_bytes(original, &before) : 0;
        char *start = (char *)packed->memory + starts[i];
        packed->stored[i] = *original;
        packed->stored[i].data = start + before;
        if (bytes)
            TRY(context->device->copy(context, start, (char *)original->data - before, bytes));
    }

    const ops_tensor *w = operand_of(c, c->op->weights);
    if (layout && ops_tensor_elements(w) > 0) {
        config all_threads = {.workers = context->machine.threads};
        launch l = launch_of(context, p);
        l.config = &all_threads, l.call = c;
        TRY(layout->pack(&l, w, packed->format.variant, packed->memory));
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
        .format = p->config.format,
        .arrangement = op->weight_arrangement ? op->weight_arrangement(&c->args) : 0,
        .machine = context->machine,
        .allocator = context->options.allocator,
        .device_allocator = context->options.device_allocator,
    };
    for (int i = 0; i < op->operand_count; i++)
        packed->stands_for |= (unsigned)is_packable(op, i) << i;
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
    for (int i = 0; i < c->op->operand_count; i++)
        if (is_packable(c->op, i) && operand_of(c, i))
            TRY(check_data_pointer(c, i));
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
