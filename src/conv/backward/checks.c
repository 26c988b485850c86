/* The checks that both gradients share. */
#include "conv/backward/backward.h"
#include "core/arguments.h"

#include <inttypes.h>

static ops_status check_groups(const ops_conv_args *conv, const char *name, const ops_tensor *t) {
    if (conv->groups >= 1 && t->shape[1] % conv->groups == 0)
        return OPS_OK;
    return INVALID("groups (%" PRId64 ") must divide the channels of %s (%" PRId64 ")",
                   conv->groups, name, t->shape[1]);
}

ops_status check_forward(const ops_conv_args *conv, const char *x_name, const char *w_name) {
    const ops_tensor *x = conv->x, *w = conv->w, *dy = conv->y;
    TRY(check_float(x_name, x));
    TRY(check_float(w_name, w));
    TRY(check_float("dy", dy));
    TRY(check_flag("transposed", conv->transposed));
    if (x->rank < 3 || x->rank > 2 + OPS_MAX_SPATIAL)
        return INVALID("%s's shape (%s) must be N, C and one to three spatial sizes", x_name,
                       SHAPE_TEXT(x));
    if (w->rank != x->rank || dy->rank != x->rank)
        return INVALID("%s's shape (%s) and dy's (%s) must have as many axes as %s's (%s)", w_name,
                       SHAPE_TEXT(w), SHAPE_TEXT(dy), x_name, SHAPE_TEXT(x));
    TRY(check_groups(conv, x_name, x));
    TRY(check_groups(conv, "dy", dy));

    int64_t dy_shape[OPS_MAX_RANK] = {x->shape[0], dy->shape[1]};
    int64_t w_shape[OPS_MAX_RANK] = {(conv->transposed ? x : dy)->shape[1],
                                     (conv->transposed ? dy : x)->shape[1] / conv->groups};
    for (int axis = 2; axis < x->rank; axis++) {
        w_shape[axis] = w->shape[axis];
        TRY(conv_output_size(conv, axis - 2, x->shape[axis], w->shape[axis], &dy_shape[axis]));
    }
    TRY(check_shape(w_name, w, x->rank, w_shape));
    return check_shape("dy", dy, x->rank, dy_shape);
}

ops_status check_gradient_types(const void *args) {
    bool of_data = ((const ops_args *)args)->kind == OPS_KIND_CONV_BACKWARD_DATA;
    const op_def *op = of_data ? &conv_backward_data_op : &conv_backward_weights_op;
    const ops_tensor *dy = *operand_slot(op, args, 0);
    for (int i = 0; i < op->operand_count; i++) {
        const operand_def *def = &op->operands[i];
        const ops_tensor *t = *operand_slot(op, args, i);
        if (t && t->dtype != OPS_F32 && t->dtype != OPS_F16 && t->dtype != OPS_BF16)
            return UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16", def->name,
                               dtype_names[t->dtype]);
        if (t && def->role == OPS_ROLE_INPUT && t->dtype != dy->dtype)
            return UNSUPPORTED("dy (%s) and %s (%s) must have one type", dtype_names[dy->dtype],
                               def->name, dtype_names[t->dtype]);
    }
    return OPS_OK;
}
