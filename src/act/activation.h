/* An activation with its parameters, as kernels on every device take it. */
#ifndef OPS_ACT_ACTIVATION_H
#define OPS_ACT_ACTIVATION_H

#include "core/base.h"

typedef struct activation {
    ops_activation kind;
    float low, high; /* after check_activation(), also the limits of "none" and ReLU */
    float slope;
    bool strict;                                             /* use SLEEF or libm */
    float elu_alpha, gate_slope, gate_offset, softplus_beta; /* set by ops_act() only */
} activation;

/* The activation of any argument struct that has one. */
#define ACTIVATION_OF(args)                                                                        \
    {                                                                                              \
        .kind = (args)->act, .low = (args)->clamp_min, .high = (args)->clamp_max,                  \
        .slope = (args)->slope, .strict = (args)->math == OPS_MATH_STRICT                          \
    }

/* Its case-line keys, for a spec that has the argument struct as `args`. */
#define ACTIVATION_KEYS(spec)                                                                      \
    KEY(spec, "act", args.act, KEY_WORD, "none", .words = activation_words),                       \
        KEY(spec, "clamp_min", args.clamp_min, KEY_FLOAT, "0"),                                    \
        KEY(spec, "clamp_max", args.clamp_max, KEY_FLOAT, "6"),                                    \
        KEY(spec, "slope", args.slope, KEY_FLOAT, "0.01")

extern const char *const activation_words[];

/* Checks the parameters, and sets the limits of everything that is_clamp(). */
ops_status check_any_activation(activation *act);

/* The same for a fused activation, which can only be one of the epilogue's. */
ops_status check_activation(activation *act);

static inline bool is_clamp(const activation *act) {
    return act->kind <= OPS_ACT_CLAMP;
}

#endif
