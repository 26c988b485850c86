#ifndef OPS_REF_ACTIVATION_H
#define OPS_REF_ACTIVATION_H

#include "act/activation.h"
#include "ref/reference.h"

/* Applies an activation. The bound gains the function's own error, and carries x's through. */
bounded ref_activate(const activation *act, bounded x);

/* act'(x). Where x is within its bound of a kink, the result's bound spans both sides. */
bounded ref_derivative(const activation *act, bounded x);

/* The same from y = act(x), for the functions that allow it. */
bounded ref_derivative_from_y(const activation *act, double y);

/* dy times a derivative. */
bounded ref_chain(const activation *act, bounded derivative, double dy);

#endif
