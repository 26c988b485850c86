#include "harness/elements.h"

#include <stdlib.h>
#include <string.h>

int64_t offset_at(const ops_tensor *t, int64_t position) {
    int64_t offset = 0;
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        offset += position % t->shape[axis] * t->strides[axis];
        position /= t->shape[axis];
    }
    return offset;
}

static bool gaps_are_intact(const ops_tensor *t, const block *now, const block *was) {
    size_t size = ops_dtype_size(t->dtype);
    if ((size_t)ops_tensor_elements(t) * size == now->bytes)
        return true;
    char *expected = memcpy(must_allocate(now->bytes, 1), was->start, now->bytes);
    for (int64_t i = 0; i < ops_tensor_elements(t); i++)
        memcpy(expected + (address_at(t, i) - now->start), address_at(t, i), size);
    bool intact = !memcmp(expected, now->start, now->bytes);
    free(expected);
    return intact;
}

bool only_outputs_changed(const instance *before, const instance *after) {
    EACH_OPERAND (i, operand, after->call) {
        const block *now = &after->blocks[i], *was = &before->blocks[i];
        if (!now->bytes)
            continue;
        if (operand->role == OPS_ROLE_INPUT && memcmp(now->start, was->start, now->bytes) != 0)
            return FAILED("the input %s was changed", operand->name);
        if (operand->role != OPS_ROLE_INPUT && !gaps_are_intact(operand->tensor, now, was))
            return FAILED("memory between the elements of %s was written", operand->name);
    }
    return true;
}
