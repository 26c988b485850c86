#include "act/activation.h"

#include <math.h>

const char *const activation_words[] = {"none",  "relu", "clamp",        "leaky_relu", "sigmoid",
                                        "tanh",  "silu", "hard_swish",   "gelu",       "gelu_tanh",
                                        "prelu", "elu",  "hard_sigmoid", "softplus",   "mish",
                                        "erf",   "exp",  "log",          "sqrt",       NULL};

ops_status check_any_activation(activation *act) {
    if ((unsigned)act->kind >= COUNT_OF(activation_words) - 1)
        return INVALID("act (%d) is not an ops_activation", (int)act->kind);
    if (act->kind == OPS_ACT_CLAMP && !(act->low <= act->high))
        return INVALID("clamp_min (%g) must not exceed clamp_max (%g)", act->low, act->high);
    if (act->kind != OPS_ACT_CLAMP) {
        act->low = act->kind == OPS_ACT_RELU ? 0 : -INFINITY;
        act->high = INFINITY;
    }
    return OPS_OK;
}

ops_status check_activation(activation *act) {
    TRY(check_any_activation(act));
    if (act->kind > OPS_ACT_GELU_TANH)
        return INVALID("act (%s) cannot be fused; run it as an act of its own",
                       activation_words[act->kind]);
    return OPS_OK;
}
