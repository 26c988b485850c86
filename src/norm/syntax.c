/* The norms' case lines. Statistics are f32 (f64 beside f64), as frameworks keep them. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "norm/norm.h"

/* Flags for the optional tensors: 1 if present. */
typedef struct norm_keys {
    size_list shape;
    case_layout layout;
    int64_t axis, groups;
    int32_t scale, shift, residual, sum, saved, running;
} norm_keys;

typedef union norm_args {
    ops_batchnorm_args batch;
    ops_groupnorm_args group;
    ops_layernorm_args layer;
    ops_rmsnorm_args rms;
} norm_args;

/* The key macros want the operator's own struct as `args`. All four specs have one layout. */
#define SPEC_OF(type)                                                                              \
    struct {                                                                                       \
        union {                                                                                    \
            type args;                                                                             \
            norm_args any;                                                                         \
        };                                                                                         \
        norm_keys own;                                                                             \
    }
typedef SPEC_OF(ops_batchnorm_args) batch_spec;
typedef SPEC_OF(ops_groupnorm_args) group_spec;
typedef SPEC_OF(ops_layernorm_args) layer_spec;
typedef SPEC_OF(ops_rmsnorm_args) rms_spec;

#define FLAG(spec, member, fallback) KEY(spec, #member, own.member, KEY_FLAG, fallback)
#define SHARED_KEYS(spec, layout_fallback)                                                         \
    KEY(spec, "epsilon", args.epsilon, KEY_FLOAT, "1e-05"), FLAG(spec, scale, "1"),                \
        FLAG(spec, residual, "0"), FLAG(spec, saved, "0"),                                         \
        KEY(spec, "layout", own.layout, KEY_WORD, layout_fallback, .words = layout_words)

const char *const batchnorm_mode_words[] = {"infer", "train", NULL};

static const case_key batch_keys[] = {
    KEY(batch_spec, "mode", args.training, KEY_WORD, "infer", .always = true,
        .words = batchnorm_mode_words),
    KEY(batch_spec, "shape", own.shape, KEY_LIST, NULL),
    KEY(batch_spec, "momentum", args.momentum, KEY_FLOAT, "0.1"),
    KEY(batch_spec, "biased_var", args.biased_var, KEY_FLAG, "0"),
    FLAG(batch_spec, running, "1"),
    FLAG(batch_spec, shift, "1"),
    SHARED_KEYS(batch_spec, "nhwc"),
    ACTIVATION_KEYS(batch_spec),
};

static const case_key group_keys[] = {
    KEY(group_spec, "shape", own.shape, KEY_LIST, NULL),
    KEY(group_spec, "groups", own.groups, KEY_SIZE, NULL),
    FLAG(group_spec, shift, "1"),
    SHARED_KEYS(group_spec, "nhwc"),
    ACTIVATION_KEYS(group_spec),
};

static const case_key layer_keys[] = {
    KEY(layer_spec, "shape", own.shape, KEY_LIST, NULL),
    KEY(layer_spec, "axis", own.axis, KEY_INTEGER, "-1"),
    FLAG(layer_spec, shift, "1"),
    SHARED_KEYS(layer_spec, "nchw"),
    FLAG(layer_spec, sum, "0"),
};

static const case_key rms_keys[] = {
    KEY(rms_spec, "shape", own.shape, KEY_LIST, NULL),
    KEY(rms_spec, "axis", own.axis, KEY_INTEGER, "-1"),
    SHARED_KEYS(rms_spec, "nchw"),
    FLAG(rms_spec, sum, "0"),
};

static norm_keys *own_keys(void *spec) {
    return (norm_keys *)((char *)spec + offsetof(batch_spec, own));
}

static ops_status store_numbers(void *spec) {
    norm_args *args = spec;
    const norm_keys *own = own_keys(spec);
    switch (((ops_args *)spec)->kind) {
    case OPS_KIND_GROUPNORM: return narrow_argument("groups", own->groups, &args->group.groups);
    case OPS_KIND_LAYERNORM: return narrow_argument("axis", own->axis, &args->layer.axis);
    case OPS_KIND_RMSNORM: return narrow_argument("axis", own->axis, &args->rms.axis);
    default: return OPS_OK;
    }
}

ops_status typical_parameters(const norm_call *c, ops_tensor *statistics, ops_tensor *affine) {
    const ops_tensor *x = c->tensor[NORM_X];
    TRY(statistics_of(c, x->dtype == OPS_F64 ? OPS_F64 : OPS_F32, statistics));
    int first = is_row_norm(c->kind) ? (c->axis + x->rank) % x->rank : 1;
    *affine = is_row_norm(c->kind)
                  ? ops_tensor_dense(x->dtype, NULL, x->rank - first, x->shape + first)
                  : ops_tensor_vector(statistics->dtype, NULL, x->shape[1]);
    return OPS_OK;
}

static ops_status build(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    TRY(store_numbers(spec));
    const norm_keys *own = own_keys(spec);
    ops_tensor x = tensor_in_layout(own->layout, dtype, own->shape.count, own->shape.at),
               statistics, affine;
    norm_call c = norm_call_of(spec);
    c.tensor[NORM_X] = &x;
    TRY(typical_parameters(&c, &statistics, &affine));
    bool updates = own->running && c.training;
    const bool present[NORM_TENSORS] = {true,         own->scale,   own->shift, own->residual,
                                        true,         own->sum,     own->saved, own->saved,
                                        own->running, own->running, updates,    updates};
    for (int t = 0; t < NORM_TENSORS; t++)
        if (present[t] && c.operand[t] >= 0)
            tensors[c.operand[t]] = t >= NORM_MEAN                       ? statistics
                                    : t == NORM_SCALE || t == NORM_SHIFT ? affine
                                                                         : x;
    return OPS_OK;
}

/* A flag stands for all of its tensors; one that is present alone is spelt by its shape. */
static void describe(void *spec) {
    norm_call c = norm_call_of(spec);
    const ops_tensor *const *has = c.tensor, *x = has[NORM_X];
    bool nhwc = is_row_norm(c.kind) ? needs_nhwc(x) : is_channels_last(x);
    *own_keys(spec) = (norm_keys){
        .shape = list_of(x->rank, x->shape),
        .layout = nhwc ? LAYOUT_NHWC : LAYOUT_NCHW,
        .axis = c.axis == x->rank - 1 ? -1 : c.axis,
        .groups = c.groups,
        .scale = has[NORM_SCALE] != NULL,
        .shift = has[NORM_SHIFT] != NULL,
        .residual = has[NORM_RESIDUAL] != NULL,
        .sum = has[NORM_SUM] != NULL,
        .saved = has[NORM_INV_STD] && (has[NORM_MEAN] || c.kind == OPS_KIND_RMSNORM),
        .running = has[NORM_RUNNING_MEAN] && has[NORM_RUNNING_VAR],
    };
}

const case_syntax batchnorm_syntax = {batch_keys, COUNT_OF(batch_keys), false, build, describe};
const case_syntax groupnorm_syntax = {group_keys, COUNT_OF(group_keys), false, build, describe};
const case_syntax layernorm_syntax = {layer_keys, COUNT_OF(layer_keys), false, build, describe};
const case_syntax rmsnorm_syntax = {rms_keys, COUNT_OF(rms_keys), false, build, describe};
