#include "harness/instance.h"

#include <math.h>
#include <string.h>

/* Data repeats after so many elements, a prime, which makes large tensors quick to fill. */
enum { DATA_PERIOD = 1000003, LARGEST_INTEGER = 3 };

uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

double instance_bytes(const ops_case *model) {
    double bytes = 0;
    EACH_OPERAND (i, operand, model)
        bytes += operand->same_as < 0 ? (double)ops_tensor_bytes(operand->tensor, NULL) : 0;
    return bytes;
}

bool instance_create(instance *self, const ops_case *model, ops_context *context, placement where) {
    *self = (instance){0};
    if (!succeeded(NULL, ops_case_copy(model, &self->call)))
        return false;
    EACH_OPERAND (i, operand, self->call) {
        size_t before, bytes = ops_tensor_bytes(operand->tensor, &before);
        size_t offset = (size_t)operand->offset * ops_dtype_size(operand->tensor->dtype);
        if (operand->same_as >= 0)
            continue;
        if (!block_create(&self->blocks[i], context, where, bytes, offset))
            return false;
        operand->tensor->data = bytes ? self->blocks[i].start + before : NULL;
    }
    EACH_OPERAND (i, operand, self->call)
        if (operand->same_as >= 0)
            operand->tensor->data = ops_case_operand(self->call, operand->same_as)->tensor->data;
    return true;
}

void instance_destroy(instance *self) {
    for (int i = 0; i < OPS_MAX_OPERANDS; i++)
        block_destroy(&self->blocks[i]);
    ops_case_destroy(self->call);
    self->call = NULL;
}

bool is_integer_type(ops_dtype dtype) {
    return dtype != OPS_F32 && dtype != OPS_F16 && dtype != OPS_BF16 && dtype != OPS_F64 &&
           dtype != OPS_F8_E4M3;
}

static void fill_block(const block *b, const ops_operand *operand, data_kind kind, bool halved,
                       uint64_t seed) {
    ops_dtype dtype = operand->tensor->dtype;
    double low = operand->low, high = operand->high;
    bool whole = kind == DATA_INTEGERS || is_integer_type(dtype);
    if (whole && !is_integer_type(dtype) && low == -1 && high == 1)
        low = -LARGEST_INTEGER, high = LARGEST_INTEGER;
    if (halved)
        low /= 2, high /= 2;
    if (whole)
        low = ceil(low), high = fmax(floor(high), low) + 1;

    size_t period = DATA_PERIOD * ops_dtype_size(dtype);
    int64_t count = block_elements(&(block){.bytes = b->bytes < period ? b->bytes : period}, dtype);
    for (int64_t i = 0; i < count; i++) {
        double value = low + (high - low) * (double)(next_random(&seed) >> 11) * 0x1p-53;
        ops_element_set(dtype, b->start, i, whole ? floor(value) : value);
    }
    for (size_t done = period; done < b->bytes; done += period)
        memcpy(b->start + done, b->start, b->bytes - done < period ? b->bytes - done : period);
}

void instance_fill(instance *self, data_kind kind, uint64_t seed) {
    bool has_int8_input = is_integer_type(ops_case_operand(self->call, 0)->tensor->dtype);
    EACH_OPERAND (i, operand, self->call)
        if (operand->role == OPS_ROLE_OUTPUT)
            block_poison(&self->blocks[i]);
    EACH_OPERAND (i, operand, self->call)
        if (operand->role != OPS_ROLE_OUTPUT)
            fill_block(&self->blocks[operand->same_as < 0 ? i : operand->same_as], operand, kind,
                       has_int8_input && operand->is_weights && kind != DATA_RANDOM,
                       next_random(&seed));
}

bool instance_copy(instance *to, const instance *from, ops_context *context, bool outputs_only) {
    EACH_OPERAND (i, operand, to->call) {
        const block *b = &to->blocks[i];
        if ((!outputs_only || operand->role != OPS_ROLE_INPUT) &&
            !succeeded(context, ops_memcpy(context, b->start, from->blocks[i].start, b->bytes)))
            return false;
    }
    return succeeded(context, ops_synchronize(context));
}
