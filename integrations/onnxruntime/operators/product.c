#include "operators/product.h"

/* The most products of two 8-bit numbers with zero points that s32 is sure to hold. */
enum { DEEPEST_SUM = INT32_MAX / (UINT8_MAX * UINT8_MAX) };

const int linear_slots[] = {PRODUCT_X, X_SCALE, X_ZERO, PRODUCT_W, W_SCALE,
                            W_ZERO,    Y_SCALE, Y_ZERO, BIAS};
const int integer_slots[] = {PRODUCT_X, PRODUCT_W, X_ZERO, W_ZERO};

static bool is_among(const node *n, const operation *family) {
    for (; n && family->name; family++)
        if (n->op == family)
            return true;
    return false;
}

bool is_convolution(const node *n) {
    return is_among(n, convolutions);
}

bool is_matrix_product(const node *n) {
    return is_among(n, matrix_products);
}

bool sums_fit(const node *n, const value *w) {
    int64_t depth = 1;
    if (strstr(n->type, "Conv"))
        for (int axis = 1; axis < w->rank; axis++)
            depth *= max64(w->shape[axis], 1);
    else if (w->rank > 0)
        depth = w->shape[max64(w->rank - 2 + (int_attribute(n, "transB", 0) != 0), 0)];
    return depth <= DEEPEST_SUM;
}

bool has_foreign_weights(const node *n) {
    const node *source = n->inputs[PRODUCT_W]->producer;
    return source && !source->op && strstr(source->type, "DequantizeLinear");
}

tensor zero_point(const planner *p, const node *n, int slot) {
    tensor t = input(p, slot);
    bool is_zero = t.home && n->inputs[slot]->is_constant;
    for (int64_t i = 0; is_zero && i < elements(t); i++)
        is_zero = early_number(t, i) == 0;
    return is_zero ? (tensor){0} : t;
}

const ops_packed *packed_weights(planner *p, const node *n, void *args) {
    /* Zero points are packed with the weights, and in a product of floats so are the scales. */
    const value *scale = has_type(n->inputs[PRODUCT_X], FLOATS) ? n->inputs[W_SCALE] : NULL;
    const value *zero = n->inputs[W_ZERO];
    value *w = n->inputs[PRODUCT_W];
    if (!*n->packed && w->is_constant && (!scale || scale->is_constant) &&
        (!zero || zero->is_constant)) {
        *n->packed = pack(p, args);
        release_constant(w);
    }
    return *n->packed;
}
