#ifndef OPS_CORE_PACKED_H
#define OPS_CORE_PACKED_H

#include "core/operator.h"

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

#endif
