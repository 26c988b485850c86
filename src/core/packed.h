#ifndef OPS_CORE_PACKED_H
#define OPS_CORE_PACKED_H

#include "core/plan.h"

struct ops_packed {
    const op_def *op;
    /* The original's shape and strides, with the packed memory as its data. Without a layout, that
     * is a plain copy. */
    ops_tensor weights;
    weight_format format;
    uint64_t arrangement; /* the operator's weight_arrangement() */
    machine machine;
    void *memory;
    size_t bytes;
    ops_allocator allocator, device_allocator;
};

/* Packs the weights of a call in the format of its plan. */
ops_status pack_for_plan(ops_context *context, const call *c, const plan *p, ops_packed **result);

#endif
