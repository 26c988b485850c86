/* The input is a case line, a line end, and then edits of its call: which struct, which of its
 * members, and a value. */
#include "core/operator.h"
#include "tests/fuzz/input.h"

#include <string.h>

enum { EDIT_BYTES = 3 };

/* A byte stands for a small number, or one near a power of two. */
static int64_t value_of(uint8_t code) {
    if (code < 64)
        return code - 4;
    uint64_t power = (uint64_t)1 << code % 64;
    return (int64_t)(code < 128 ? power : code < 192 ? power - 1 : -power);
}

static bool is_pointer(const op_def *op, size_t offset) {
    for (int i = 0; i < op->operand_count; i++)
        if (offset / 8 == op->operands[i].offset / 8)
            return true;
    return op->packed_offset && offset / 8 == op->packed_offset / 8;
}

static void edit_tensor(ops_tensor *t, uint8_t member, int64_t value) {
    int axis = member / 4 % OPS_MAX_RANK;
    switch (member % 4) {
    case 0: t->shape[axis] = value; break;
    case 1: t->strides[axis] = value; break;
    case 2: t->rank = (int32_t)value; break;
    default: t->dtype = (ops_dtype)value;
    }
}

static void edit(call *c, ops_tensor *tensors, const uint8_t *code) {
    int target = code[0] % (c->op->operand_count + 2);
    int64_t value = value_of(code[2]);
    size_t offset = 8 + code[1] * (size_t)4 % (c->op->args_bytes - 8); /* past size and kind */
    if (target < c->op->operand_count)
        edit_tensor(&tensors[target], code[1], value);
    else if (target == c->op->operand_count)
        *operand_slot(c->op, &c->args, code[1] % target) =
            value ? &tensors[code[2] % target] : NULL;
    else if (!is_pointer(c->op, offset))
        memcpy((char *)&c->args + offset, (char *)&value + offset % 8 * (code[1] / 128), 4);
}

bool try_input(const uint8_t *data, size_t size) {
    const uint8_t *end = memchr(data, '\n', size);
    ops_case *model, *edited = NULL;
    if (!end || ops_case_parse(as_text(data, (size_t)(end - data)), &model) != OPS_OK || !model)
        return false;
    call c;
    ops_tensor tensors[OPS_MAX_OPERANDS] = {0};
    PROPERTY(read_call(ops_case_args(model), &c) == OPS_OK);
    for (int i = 0; i < c.op->operand_count; i++)
        if (operand_of(&c, i))
            tensors[i] = *operand_of(&c, i), *operand_slot(c.op, &c.args, i) = &tensors[i];
    for (const uint8_t *code = end + 1; data + size - code >= EDIT_BYTES; code += EDIT_BYTES)
        edit(&c, tensors, code);

    bool valid = ops_case_from_args(&c.args, &edited) == OPS_OK;
    ops_choice choice = ops_choice_defaults();
    if (valid)
        check_valid_case(edited);
    else
        PROPERTY(ops_query(shared_context(), &c.args, &choice) != OPS_OK);
    ops_case_destroy(edited);
    ops_case_destroy(model);
    return valid;
}
