/* Two elements coincide when the sum of stride * count over some axes hits a target, each count
 * within its own bounds. With the strides in falling order, real layouts leave one or two counts to
 * try on each axis. */
#include "core/overlap.h"

enum { SEARCH_BUDGET = 4096 };

typedef struct term {
    int64_t stride, low, high;
} term;

typedef struct equation {
    term terms[2 * OPS_MAX_RANK + 1];
    int count, budget;
} equation;

static void add_term(equation *e, term added) {
    if (added.stride < 0)
        added = (term){-added.stride, -added.high, -added.low};
    if (added.stride == 0)
        return;
    int at = 0;
    while (at < e->count && e->terms[at].stride > added.stride)
        at++;
    if (at < e->count && e->terms[at].stride == added.stride) {
        e->terms[at].low += added.low;
        e->terms[at].high += added.high;
        return;
    }
    for (int i = e->count++; i > at; i--)
        e->terms[i] = e->terms[i - 1];
    e->terms[at] = added;
}

static bool solvable(equation *e, int first, int64_t target) {
    if (first == e->count)
        return target == 0;
    int64_t least = 0, most = 0;
    for (int i = first + 1; i < e->count; i++) {
        least += e->terms[i].stride * e->terms[i].low;
        most += e->terms[i].stride * e->terms[i].high;
    }
    term t = e->terms[first];
    int64_t last = min64(t.high, floor_div(target - least, t.stride));
    for (int64_t n = max64(t.low, ceil_div(target - most, t.stride)); n <= last; n++) {
        if (--e->budget < 0)
            return false;
        if (solvable(e, first + 1, target - n * t.stride))
            return true;
    }
    return false;
}

bool overlaps_itself(const ops_tensor *tensor) {
    if (ops_tensor_elements(tensor) == 0)
        return false;
    /* Two different indices first differ on some axis, by at least one. */
    for (int first = 0; first < tensor->rank; first++) {
        if (tensor->shape[first] == 1)
            continue;
        equation e = {.budget = SEARCH_BUDGET};
        for (int axis = first; axis < tensor->rank; axis++) {
            int64_t reach = tensor->shape[axis] - 1;
            add_term(&e, (term){stride_of(tensor, axis), axis == first ? 1 : -reach, reach});
        }
        if (solvable(&e, 0, 0))
            return true;
    }
    return false;
}

/* Two tensors are compared in half bytes, the size of the smallest element. */
static int64_t half_bytes(const ops_tensor *tensor) {
    return ops_dtype_bits(tensor->dtype) / 4;
}

static void add_axes(equation *e, const ops_tensor *tensor, int sign) {
    int64_t size = sign * half_bytes(tensor);
    for (int axis = 0; axis < tensor->rank; axis++)
        add_term(e, (term){stride_of(tensor, axis) * size, 0, tensor->shape[axis] - 1});
}

bool tensors_overlap(const ops_tensor *a, const ops_tensor *b) {
    if (ops_tensor_elements(a) == 0 || ops_tensor_elements(b) == 0)
        return false;
    equation e = {.budget = SEARCH_BUDGET};
    add_axes(&e, a, 1);
    add_axes(&e, b, -1);
    add_term(&e, (term){1, 1 - half_bytes(b), half_bytes(a) - 1});
    return solvable(&e, 0, (int64_t)(2 * ((uintptr_t)b->data - (uintptr_t)a->data)));
}
