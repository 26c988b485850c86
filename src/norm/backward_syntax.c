/* The case lines of the norms' gradients. The forward keys for a scale, a shift and a residual
 * stand for the gradient, and for the tensor too where that matters. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "norm/backward.h"

typedef struct backward_keys {
    size_list shape;
    case_layout layout;
    int64_t axis, groups;
    int32_t scale, shift, residual, sum, dx, dparams;
} backward_keys;

typedef union backward_args {
    ops_batchnorm_backward_args batch;
    ops_groupnorm_backward_args group;
    ops_layernorm_backward_args layer;
    ops_rmsnorm_backward_args rms;
} backward_args;

/* The key macros want the operator's own struct as `args`. All four specs have one layout. */
#define SPEC_OF(type)                                                                              \
    struct {                                                                                       \
        union {                                                                                    \
            type args;                                                                             \
            backward_args any;                                                                     \
        };                                                                                         \
        backward_keys own;                                                                         \
    }
typedef SPEC_OF(ops_batchnorm_backward_args) batch_spec;
typedef SPEC_OF(ops_groupnorm_backward_args) group_spec;
typedef SPEC_OF(ops_layernorm_backward_args) layer_spec;
typedef SPEC_OF(ops_rmsnorm_backward_args) rms_spec;

#define FLAG(spec, member, fallback) KEY(spec, #member, own.member, KEY_FLAG, fallback)
#define SHAPE_KEY(spec) KEY(spec, "shape", own.shape, KEY_LIST, NULL)
#define SHARED_KEYS(spec, layout_fallback)                                                         \
    FLAG(spec, scale, "1"), FLAG(spec, residual, "0"), FLAG(spec, dx, "1"),                        \
        FLAG(spec, dparams, "1"), KEY(spec, "accumulate", args.accumulate, KEY_FLAG, "0"),         \
        KEY(spec, "layout", own.layout, KEY_WORD, layout_fallback, .words = layout_words)

static const case_key batch_keys[] = {
    KEY(batch_spec, "mode", args.training, KEY_WORD, "infer", .always = true,
        .words = batchnorm_mode_words),
    SHAPE_KEY(batch_spec),
    KEY(batch_spec, "epsilon", args.epsilon, KEY_FLOAT, "1e-05"),
    FLAG(batch_spec, shift, "1"),
    SHARED_KEYS(batch_spec, "nhwc"),
    ACTIVATION_KEYS(batch_spec),
};

static const case_key group_keys[] = {
    SHAPE_KEY(group_spec),        KEY(group_spec, "groups", own.groups, KEY_SIZE, NULL),
    FLAG(group_spec, shift, "1"), SHARED_KEYS(group_spec, "nhwc"),
    ACTIVATION_KEYS(group_spec),
};

static const case_key layer_keys[] = {
    SHAPE_KEY(layer_spec),        KEY(layer_spec, "axis", own.axis, KEY_INTEGER, "-1"),
    FLAG(layer_spec, shift, "1"), SHARED_KEYS(layer_spec, "nchw"),
    FLAG(layer_spec, sum, "0"),
};

static const case_key rms_keys[] = {
    SHAPE_KEY(rms_spec),
    KEY(rms_spec, "axis", own.axis, KEY_INTEGER, "-1"),
    SHARED_KEYS(rms_spec, "nchw"),
    FLAG(rms_spec, sum, "0"),
};

static backward_keys *own_keys(void *spec) {
    return (backward_keys *)((char *)spec + offsetof(batch_spec, own));
}

static ops_status store_numbers(void *spec) {
    backward_args *args = spec;
    const backward_keys *own = own_keys(spec);
    switch (((ops_args *)spec)->kind) {
    case OPS_KIND_GROUPNORM_BACKWARD:
        return narrow_argument("groups", own->groups, &args->group.groups);
    case OPS_KIND_LAYERNORM_BACKWARD: return narrow_argument("axis", own->axis, &args->layer.axis);
    case OPS_KIND_RMSNORM_BACKWARD: return narrow_argument("axis", own->axis, &args->rms.axis);
    default: return OPS_OK;
    }
}

static ops_status build(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    TRY(store_numbers(spec));
    const backward_keys *own = own_keys(spec);
    ops_tensor x = tensor_in_layout(own->layout, dtype, own->shape.count, own->shape.at),
               statistics, affine;
    dnorm_call c = dnorm_call_of(spec);
    c.forward.tensor[NORM_X] = &x;
    TRY(typical_parameters(&c.forward, &statistics, &affine));
    const bool present[DNORM_TENSORS] = {[DNORM_X] = true,
                                         [DNORM_RESIDUAL] = own->residual,
                                         [DNORM_DY] = true,
                                         [DNORM_DSUM] = own->sum,
                                         [DNORM_DX] = own->dx,
                                         [DNORM_DRESIDUAL] = own->residual,
                                         [DNORM_SCALE] = own->scale,
                                         [DNORM_SHIFT] = own->shift,
                                         [DNORM_MEAN] = true,
                                         [DNORM_INV_STD] = true,
                                         [DNORM_DSCALE] = own->scale && own->dparams,
                                         [DNORM_DSHIFT] = own->shift && own->dparams};
    for (int t = 0; t < DNORM_TENSORS; t++)
        if (present[t] && c.operand[t] >= 0 && !is_ignored(&c, t))
            tensors[c.operand[t]] = t < DNORM_IMAGES ? x : is_statistic(t) ? statistics : affine;
    return OPS_OK;
}

static bool has_or_needs_no(const dnorm_call *c, int tensor) {
    return c->tensor[tensor] || c->operand[tensor] < 0 || is_ignored(c, tensor);
}

/* A flag stands for all of its tensors; one that is present alone is spelt by its shape. */
static void describe(void *spec) {
    dnorm_call c = dnorm_call_of(spec);
    const ops_tensor *const *has = c.tensor, *x = has[DNORM_X];
    bool nhwc = is_row_norm(c.forward.kind) ? needs_nhwc(x) : is_channels_last(x);
    bool dparams = has[DNORM_DSCALE] || !has[DNORM_SCALE];
    *own_keys(spec) = (backward_keys){
        .shape = list_of(x->rank, x->shape),
        .layout = nhwc ? LAYOUT_NHWC : LAYOUT_NCHW,
        .axis = c.forward.axis == x->rank - 1 ? -1 : c.forward.axis,
        .groups = c.forward.groups,
        .scale = has[DNORM_SCALE] != NULL,
        .shift = has_or_needs_no(&c, DNORM_SHIFT) && (has[DNORM_DSHIFT] || !dparams),
        .residual = has_or_needs_no(&c, DNORM_RESIDUAL) && has[DNORM_DRESIDUAL],
        .sum = has[DNORM_DSUM] != NULL,
        .dx = has[DNORM_DX] != NULL,
        .dparams = dparams,
    };
}

#define SYNTAX(keys)                                                                               \
    { keys, COUNT_OF(keys), false, build, describe }
const case_syntax batchnorm_backward_syntax = SYNTAX(batch_keys);
const case_syntax groupnorm_backward_syntax = SYNTAX(group_keys);
const case_syntax layernorm_backward_syntax = SYNTAX(layer_keys);
const case_syntax rmsnorm_backward_syntax = SYNTAX(rms_keys);
