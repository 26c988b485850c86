/* Reading and checking a call through its operator's description. */
#include "core/operator.h"

#include "core/overlap.h"
#include "core/packed.h"

#include <assert.h>
#include <string.h>

ops_status read_call(const void *args, call *c) {
    if (!args)
        return INVALID("args is null");
    ops_kind kind = ((const ops_args *)args)->kind;
    for (const op_def *const *op = operators; *op; op++)
        if ((*op)->kind == kind)
            return read_call_of(*op, args, c);
    return INVALID("args has an unknown kind (%d); start from a defaults() helper", (int)kind);
}

ops_status read_call_of(const op_def *op, const void *args, call *c) {
    if (!args || ((const ops_args *)args)->kind != op->kind)
        return INVALID("%s: args is null or not from its defaults() helper", op->name);
    c->op = op;
    assert(op->args_bytes <= MAX_ARGS_BYTES && op->problem_bytes <= MAX_PROBLEM_BYTES);
    if (((const ops_args *)args)->size == op->args_bytes) {
        memcpy(&c->args, args, op->args_bytes);
    } else {
        op->defaults(&c->args);
        TRY(blame(op->name, read_sized("args", args, sizeof(ops_args), &c->args, op->args_bytes)));
    }
    c->packed = op->packed_offset ? *packed_slot(op, &c->args) : NULL;
    return c->packed ? blame(op->name, adopt_packed(c, c->packed)) : OPS_OK;
}

ops_status analyze_call(const call *c, any_problem *problem) {
    const op_def *op = c->op;
    if ((unsigned)c->args.head.math > OPS_MATH_TF32)
        return INVALID("math (%d) is not an ops_math", (int)c->args.head.math);
    if ((unsigned)c->args.head.reproducible > 1)
        return INVALID("reproducible (%d) must be 0 or 1", c->args.head.reproducible);
    for (int i = 0; i < op->operand_count; i++) {
        const operand_def *def = &op->operands[i];
        const ops_tensor *tensor = operand_of(c, i);
        if (!tensor && !def->optional)
            return INVALID("%s is required", def->name);
        if (!tensor)
            continue;
        TRY(check_tensor(def->name, tensor));
        if (is_tiny(tensor->dtype) && !op->takes_tiny_types)
            return UNSUPPORTED("the type of %s (%s) is only for GEMM and the quantizing operators",
                               def->name, dtype_names[tensor->dtype]);
        if (def->role != OPS_ROLE_INPUT && overlaps_itself(tensor))
            return INVALID("%s (shape %s, strides %s) is an output, so its elements must differ",
                           def->name, SHAPE_TEXT(tensor),
                           sizes_text(tensor->rank, tensor->strides).text);
    }
    memset(problem, 0, op->problem_bytes);
    return op->analyze(&c->args, problem);
}

int find_operand(const op_def *op, const char *name) {
    for (int i = 0; i < op->operand_count; i++)
        if (!strcmp(op->operands[i].name, name))
            return i;
    return -1;
}

bool is_in_place(const call *c, int input, int output) {
    const char *may_be = c->op->operands[input].may_be;
    const ops_tensor *in = operand_of(c, input), *out = operand_of(c, output);
    return may_be && in && out && in->data && in->data == out->data && in->dtype == out->dtype &&
           same_layout(in, out) && !strcmp(may_be, c->op->operands[output].name);
}
