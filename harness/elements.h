/* The elements of tensors on the host, in the order of their logical axes. */
#ifndef OPS_HARNESS_ELEMENTS_H
#define OPS_HARNESS_ELEMENTS_H

#include "harness/instance.h"

/* The offset of the element at a row-major position. */
int64_t offset_at(const ops_tensor *t, int64_t position);

static inline char *address_at(const ops_tensor *t, int64_t position) {
    return element_address(t, offset_at(t, position));
}

static inline double element_at(const ops_tensor *t, int64_t position) {
    return ops_element_get(t->dtype, t->data, offset_at(t, position));
}

static inline void set_element_at(const ops_tensor *t, int64_t position, double value) {
    ops_element_set(t->dtype, t->data, offset_at(t, position), value);
}

/* Fails if an input has changed, or the bytes between the elements of an output. */
bool only_outputs_changed(const instance *before, const instance *after);

#endif
