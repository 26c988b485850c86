/* Running a plan. Everything here happens on every call. */
#include "core/plan.h"

#include "core/overlap.h"

launch launch_of(ops_context *context, const plan *p) {
    /* Member by member: GCC clears a whole launch with a string instruction, which takes 10 ns. */
    launch l;
    l.context = context, l.machine = &context->machine, l.stream = context->options.stream;
    l.problem = &p->problem, l.config = &p->config;
    l.shared = l.slots = NULL, l.call = NULL;
#pragma GCC unroll 16
    for (int i = 0; i < OPS_MAX_OPERANDS; i++)
        l.data[i] = NULL;
    return l;
}

static bool is_misaligned(const ops_tensor *tensor) {
    return (uintptr_t)tensor->data & (uintptr_t)(dtypes[tensor->dtype].bytes - 1);
}

ops_status check_data_pointer(const call *c, int operand) {
    const ops_tensor *tensor = operand_of(c, operand);
    const char *name = c->op->operands[operand].name;
    if (!tensor->data && ops_tensor_elements(tensor) > 0)
        return INVALID("%s's data is null, but its shape (%s) is not empty", name,
                       SHAPE_TEXT(tensor));
    if (is_misaligned(tensor))
        return INVALID("%s's data (%p) must be aligned to its %d-byte elements", name, tensor->data,
                       dtypes[tensor->dtype].bytes);
    return OPS_OK;
}

static bool extents_meet(const call *c, const plan *p, int a, int b) {
    uintptr_t a_start = (uintptr_t)operand_of(c, a)->data - p->extent[a].before;
    uintptr_t b_start = (uintptr_t)operand_of(c, b)->data - p->extent[b].before;
    return a_start < b_start + p->extent[b].bytes && b_start < a_start + p->extent[a].bytes;
}

static ops_status check_overlap(const call *c, const plan *p) {
    EACH_IN_MASK(output, p->written) {
        EACH_IN_MASK(other, p->occupied & ~(1U << output)) {
            if (extents_meet(c, p, output, other) && !is_in_place(c, other, output) &&
                tensors_overlap(operand_of(c, output), operand_of(c, other)))
                return INVALID("%s is an output, so it must not overlap %s",
                               c->op->operands[output].name, c->op->operands[other].name);
        }
    }
    return OPS_OK;
}

ops_status find_workspace(ops_context *context, size_t bytes, char **workspace) {
    buffer given = context->callers_workspace;
    void *memory = given.memory;
    if (!memory)
        TRY(context->device->reserve(context, bytes, &memory));
    else if (given.bytes < bytes)
        return FAIL(OPS_SHORT_WORKSPACE, "the workspace has %zu bytes, but the call needs %zu",
                    given.bytes, bytes);
    *workspace = (char *)memory + -(uintptr_t)memory % DEVICE_ALIGNMENT;
    return OPS_OK;
}

/* The workspace holds repacked weights, the shared part and the workers' slots, in that order. */
static ops_status run_with_workspace(const call *c, const plan *p, launch *l) {
    char *workspace;
    TRY(find_workspace(l->context, p->workspace_bytes, &workspace));
    if (p->repacked_bytes) {
        weight_format format = p->config.format;
        config packing = {.workers = p->config.workers};
        launch pack = launch_of(l->context, p);
        pack.config = &packing, pack.call = c;
        TRY(format.layout->pack(&pack, operand_of(c, c->op->weights), format.variant, workspace));
        l->data[place_of(c->op, c->op->weights)] = workspace;
    }
    l->shared = workspace + p->repacked_bytes;
    l->slots = (char *)l->shared + round_up(p->config.shared_bytes, DEVICE_ALIGNMENT);
    return p->solver->run(l);
}

ops_status bind_operands(const call *c, const plan *p, launch *l) {
    l->call = c;
    const op_def *op = c->op;
    EACH_IN_MASK(i, p->present) {
        const ops_tensor *tensor = *operand_slot(op, &c->args, i);
        l->data[place_of(op, i)] = tensor->data;
        if (!tensor->data || is_misaligned(tensor))
            TRY(check_data_pointer(c, i));
    }
    return check_overlap(c, p);
}

ops_status execute(ops_context *context, const call *c, const plan *p) {
    if (p->nothing_to_do)
        return OPS_OK;
    launch l = launch_of(context, p);
    TRY(bind_operands(c, p, &l));
    TRY(enter_device(context));
    ops_status status = p->workspace_bytes ? run_with_workspace(c, p, &l) : p->solver->run(&l);
    leave_device(context);
    return status;
}
