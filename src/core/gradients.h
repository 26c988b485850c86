/* What the descriptions of backward operators share. */
#ifndef OPS_CORE_GRADIENTS_H
#define OPS_CORE_GRADIENTS_H

#include "core/arguments.h"

static inline ops_status check_accumulate(int32_t accumulate, int32_t reserved) {
    TRY(check_reserved(reserved));
    return check_flag("accumulate", accumulate);
}

/* For refine_operand(): an output that is accumulated into is read too. */
static inline void refine_gradient(int32_t accumulate, ops_operand *described) {
    if (accumulate && described->role == OPS_ROLE_OUTPUT)
        described->role = OPS_ROLE_UPDATED;
}

/* Checks that a tensor is absent, or has a float type and the shape of another. */
static inline ops_status check_float_like(const char *name, const ops_tensor *t,
                                          const ops_tensor *like) {
    TRY(check_float(name, t));
    return t ? check_shape(name, t, like->rank, like->shape) : OPS_OK;
}

#endif
