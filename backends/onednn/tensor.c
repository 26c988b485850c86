/* Copy, binary, reduce and resize. */
#include "backends/onednn/tensor.h"

#include <ops/elementwise.h>
#include <ops/reduce.h>
#include <ops/resize.h>

#define NO_BLOCKED_FORM "the adapter has no blocked form of this operator"

static dnnl_status_t add_unary_step(job *j, const ops_tensor *const *x,
                                    const ops_tensor *const *y) {
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, x, *x));
    return bind_tensor(j, DNNL_ARG_DST, y, *y);
}

dnnl_status_t prepare_copy(job *j) {
    const ops_copy_args *c = j->args;
    if (j->blocked)
        return REFUSE(j, NO_BLOCKED_FORM);
    if (c->y->rank == 0)
        return REFUSE(j, "oneDNN has no scalars");
    DNNL(dnnl_reorder_primitive_desc_create(next_description(j), describe(j, c->x), j->engine,
                                            describe(j, c->y), j->engine, NULL));
    return add_unary_step(j, &c->x, &c->y);
}

dnnl_status_t prepare_binary(job *j) {
    static const dnnl_alg_kind_t algorithms[] = {
        [OPS_BINARY_ADD] = dnnl_binary_add, [OPS_BINARY_SUB] = dnnl_binary_sub,
        [OPS_BINARY_MUL] = dnnl_binary_mul, [OPS_BINARY_DIV] = dnnl_binary_div,
        [OPS_BINARY_MIN] = dnnl_binary_min, [OPS_BINARY_MAX] = dnnl_binary_max};
    const ops_binary_args *c = j->args;
    if (j->blocked)
        return REFUSE(j, NO_BLOCKED_FORM);
    if (c->fn == OPS_BINARY_POW)
        return REFUSE(j, "oneDNN has no power of two tensors");
    int rank = c->y->rank ? c->y->rank : 1;
    ops_tensor a = with_rank(c->a, rank), b = with_rank(c->b, rank), y = with_rank(c->y, rank);
    DNNL(dnnl_binary_primitive_desc_create(next_description(j), j->engine, algorithms[c->fn],
                                           describe(j, &a), describe(j, &b), describe(j, &y),
                                           NULL));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC_0, &c->a, &a));
    DNNL(bind_tensor(j, DNNL_ARG_SRC_1, &c->b, &b));
    return bind_tensor(j, DNNL_ARG_DST, &c->y, &y);
}

dnnl_status_t prepare_reduce(job *j) {
    static const dnnl_alg_kind_t algorithms[] = {[OPS_REDUCE_SUM] = dnnl_reduction_sum,
                                                 [OPS_REDUCE_MEAN] = dnnl_reduction_mean,
                                                 [OPS_REDUCE_MIN] = dnnl_reduction_min,
                                                 [OPS_REDUCE_MAX] = dnnl_reduction_max};
    const ops_reduce_args *c = j->args;
    if (j->blocked)
        return REFUSE(j, NO_BLOCKED_FORM);
    if (c->fn > OPS_REDUCE_MAX || ops_tensor_elements(c->x) == 0)
        return REFUSE(j, "oneDNN finds no positions, and has no empty sums");
    DNNL(dnnl_reduction_primitive_desc_create(next_description(j), j->engine, algorithms[c->fn],
                                              describe(j, c->x), describe(j, c->y), 0, 0, NULL));
    return add_unary_step(j, &c->x, &c->y);
}

/* oneDNN's coordinates are half-pixel, and it rounds a tie either way. Without a tie, as where the
 * sizes grow by whole factors, its nearest element is also PyTorch's. */
static bool has_same_coordinates(const ops_resize_args *c) {
    bool nearest = c->mode == OPS_RESIZE_NEAREST;
    for (int axis = 2; axis < c->x->rank; axis++)
        if (c->scale[axis - 2] != 0 || !c->x->shape[axis] ||
            (nearest && c->y->shape[axis] % c->x->shape[axis]))
            return false;
    if (c->coordinates == OPS_COORDINATES_HALF_PIXEL)
        return !nearest || c->rounding >= OPS_ROUNDING_HALF_DOWN;
    return c->coordinates == OPS_COORDINATES_DEFAULT &&
           (!nearest || c->rounding == OPS_ROUNDING_FLOOR);
}

dnnl_status_t prepare_resize(job *j) {
    const ops_resize_args *c = j->args;
    if (!has_same_coordinates(c))
        return REFUSE(j, "oneDNN has only half-pixel coordinates");
    DNNL(dnnl_resampling_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference,
        c->mode == OPS_RESIZE_LINEAR ? dnnl_resampling_linear : dnnl_resampling_nearest, NULL,
        describe_image(j, c->x), describe_image(j, c->y), NULL));
    return add_unary_step(j, &c->x, &c->y);
}
