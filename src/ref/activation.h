#ifndef OPS_REF_ACTIVATION_H
#define OPS_REF_ACTIVATION_H

#include "act/activation.h"
#include "ref/reference.h"

/* Applies an activation. The bound gains the function's own error, and carries x's through. */
bounded ref_activate(const activation *act, bounded x);

#endif
