#include "operators/operators.h"

/* A later version of an operator may mean something else. */
enum { NEWEST_OPSET = 25 };

static const operation *const families[] = {
    activations, arithmetic, attentions, convolutions, logic,   matrix_products, movements,
    norms,       pools,      quantizers, reductions,   resizes, views,
};

static bool are_described(value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] && !values[i]->dtype)
            return false;
    return true;
}

static bool runs(const operation *op, const node *n) {
    return n->version >= op->oldest && n->version <= NEWEST_OPSET && n->inputs[0] &&
           has_type(n->inputs[0], op->types) && are_described(n->inputs, n->input_count) &&
           are_described(n->outputs, n->output_count) && (!op->accepts || op->accepts(n));
}

const operation *find_operation(const char *name, const node *n) {
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const operation *op = families[i]; op->name; op++)
            if (equal(op->name, name) && (!n || runs(op, n)))
                return op;
    return NULL;
}

bool is_known_operator(const char *name) {
    return find_operation(name, NULL);
}

tensor common_shape(planner *p, tensor a, tensor b) {
    tensor y = with_rank(a, b.rank), other = with_rank(b, a.rank);
    tensor larger = elements(a) >= elements(b) ? y : other;
    for (int axis = 0; axis < y.rank; axis++)
        if (y.shape[axis] == 1)
            y.shape[axis] = other.shape[axis];
    REQUIRE(broadcasts_to(b, y), "the shapes (%s and %s) must broadcast", shape_text(p, a),
            shape_text(p, b));
    return laid_out_like(y, larger);
}

void copy(planner *p, tensor from, tensor to) {
    ops_copy_args args = ops_copy_defaults();
    args.x = use(p, from), args.y = use(p, to);
    emit(p, &args);
}

tensor copied(planner *p, tensor from, tensor layout) {
    tensor to = fresh(p, layout);
    copy(p, from, to);
    return to;
}

tensor reshaped(planner *p, tensor t, tensor shape) {
    REQUIRE(elements(t) == elements(shape), "the shapes (%s and %s) must have as many elements",
            shape_text(p, t), shape_text(p, shape));
    shape.dtype = t.dtype;
    if (view_as(t, &shape))
        return shape;
    /* An image whose channels are shuffled stays channels-last. */
    tensor place = t, image = channels_last(shape);
    if (shape.rank == 4 && t.strides[t.rank - 1] != 1 && view_as(image, &place)) {
        image = fresh(p, image);
        view_as(image, &place);
        copy(p, t, place);
        return image;
    }
    view_as(copied(p, t, dense(t)), &shape);
    return shape;
}

void fill(planner *p, tensor t, float number) {
    ops_fill_args args = ops_fill_defaults();
    args.y = use(p, t), args.value = number;
    emit(p, &args);
}
