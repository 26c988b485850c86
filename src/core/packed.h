#ifndef OPS_CORE_PACKED_H
#define OPS_CORE_PACKED_H

#include "core/plan.h"

struct ops_packed {
    const op_def *op;
    /* By operand, the weights and those that go with them; the others are zeroed. Each has the
     * original's shape and strides, and as its data the layout's memory, or else a plain copy. */
    ops_tensor stored[OPS_MAX_OPERANDS];
    unsigned stands_for; /* a bit for each packable operand, stored or not */
    weight_format format;
    uint64_t arrangement; /* the operator's weight_arrangement() */
    machine machine;
    void *memory;
    size_t bytes;
    ops_allocator allocator, device_allocator;
};

/* Whether packed weights stand for this operand. */
static inline bool is_packable(const op_def *op, int operand) {
    return op->packed_offset && (operand == op->weights || op->operands[operand].packs);
}

/* Makes a call use packed weights in place of the operands that they stand for. */
ops_status adopt_packed(call *c, const ops_packed *packed);

/* Packs the weights of a call in the format of its plan. */
ops_status pack_for_plan(ops_context *context, const call *c, const plan *p, ops_packed **result);

#endif
