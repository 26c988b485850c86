#include "tensor.h"

#include <stdlib.h>

static void require_rank(int rank) {
    REQUIRE(rank <= OPS_MAX_RANK, "a tensor has %d axes, but libops takes at most %d", rank,
            OPS_MAX_RANK);
}

static int64_t times(int64_t count, int64_t size) {
    const int64_t most = INT64_MAX / 16; /* so that counts of bytes fit too */
    REQUIRE(size >= 0, "a size (%" PRId64 ") must not be negative", size);
    REQUIRE(size == 0 || count <= most / size, "a tensor is too large");
    return count * size;
}

tensor shaped(ops_dtype dtype, int rank, const int64_t *shape) {
    require_rank(rank);
    tensor t = {dtype, rank};
    for (int axis = 0; axis < rank; axis++)
        t.shape[axis] = shape[axis];
    return dense(t);
}

int64_t extent(tensor t, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count = times(count, t.shape[axis]);
    return count;
}

int64_t elements(tensor t) {
    return extent(t, 0, t.rank);
}

int axis_of(int64_t axis, int rank) {
    REQUIRE(axis >= -rank && axis < rank, "axis %" PRId64 " must be one of the tensor's %d", axis,
            rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

unsigned axis_set(ints axes, int rank) {
    require_rank(rank);
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++)
        set |= 1U << axis_of(axes.at[i], rank);
    return set;
}

/* Axes of higher weight lie further out; those of equal weight keep their order. */
static tensor ordered_by(tensor t, const int64_t *weight) {
    for (int axis = 0; axis < t.rank; axis++) {
        t.strides[axis] = 1;
        for (int other = 0; other < t.rank; other++)
            if (weight[other] < weight[axis] || (weight[other] == weight[axis] && other > axis))
                t.strides[axis] = times(t.strides[axis], t.shape[other] ? t.shape[other] : 1);
    }
    return t;
}

tensor dense(tensor t) {
    return ordered_by(t, (int64_t[OPS_MAX_RANK]){0});
}

tensor channels_last(tensor t) {
    return ordered_by(t, (int64_t[OPS_MAX_RANK]){0, -1});
}

tensor laid_out_like(tensor t, tensor model) {
    int64_t weight[OPS_MAX_RANK] = {0}, previous = INT64_MAX;
    for (int axis = 0; axis < t.rank; axis++) {
        bool tells_order = model.shape[axis] > 1 && model.strides[axis] != 0;
        previous = weight[axis] = tells_order ? llabs(model.strides[axis]) : previous;
    }
    return ordered_by(t, weight);
}

bool same_shape(tensor a, tensor b) {
    return a.rank == b.rank && !memcmp(a.shape, b.shape, sizeof *a.shape * (size_t)a.rank);
}

bool same_layout(tensor a, tensor b) {
    for (int axis = 0; axis < a.rank; axis++)
        if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis])
            return false;
    return same_shape(a, b);
}

bool broadcasts_to(tensor from, tensor to) {
    if (from.rank > to.rank)
        return false;
    from = with_rank(from, to.rank);
    for (int axis = 0; axis < to.rank; axis++)
        if (from.shape[axis] != 1 && from.shape[axis] != to.shape[axis])
            return false;
    return true;
}

tensor permuted(tensor t, const int64_t *order) {
    tensor view = t;
    for (int axis = 0; axis < t.rank; axis++)
        view.shape[axis] = t.shape[order[axis]], view.strides[axis] = t.strides[order[axis]];
    return view;
}

tensor transposed(tensor t) {
    int64_t order[OPS_MAX_RANK] = {0};
    for (int axis = 0; axis < t.rank; axis++)
        order[axis] = axis < t.rank - 2 ? axis : 2 * t.rank - 3 - axis;
    return t.rank < 2 ? t : permuted(t, order);
}

tensor stepped(tensor t, int axis, int64_t first, int64_t count, int64_t stride) {
    if (count > 0)
        t.offset += first * t.strides[axis];
    if (count > 1)
        t.strides[axis] *= stride;
    t.shape[axis] = count;
    return t;
}

tensor sliced(tensor t, int axis, int64_t first, int64_t count) {
    return stepped(t, axis, first, count, 1);
}

tensor with_axis(tensor t, int axis) {
    require_rank(t.rank + 1);
    for (int i = t.rank++; i > axis; i--)
        t.shape[i] = t.shape[i - 1], t.strides[i] = t.strides[i - 1];
    t.shape[axis] = t.strides[axis] = 1;
    return t;
}

tensor without_axis(tensor t, int axis) {
    t.rank--;
    for (int i = axis; i < t.rank; i++)
        t.shape[i] = t.shape[i + 1], t.strides[i] = t.strides[i + 1];
    return t;
}

tensor with_rank(tensor t, int rank) {
    while (t.rank < rank)
        t = with_axis(t, 0);
    return t;
}

tensor broadcast(tensor t, tensor to) {
    t = with_rank(t, to.rank);
    for (int axis = 0; axis < t.rank; axis++)
        if (t.shape[axis] != to.shape[axis])
            t.shape[axis] = to.shape[axis], t.strides[axis] = 0;
    return t;
}

/* From the innermost axis out, each axis of `to` takes its elements from a run of equally spaced
 * ones, which grows by the next axis of `t` when that continues it. */
bool view_as(tensor t, tensor *to) {
    *to = dense(*to);
    to->home = t.home, to->offset = t.offset;
    if (elements(t) == 0)
        return true;
    int64_t run = 1, spacing = 1;
    for (int axis = to->rank - 1, next = t.rank - 1; axis >= 0; axis--) {
        for (; run % to->shape[axis] != 0; next--) {
            if (run == 1)
                spacing = t.strides[next];
            else if (t.shape[next] > 1 && t.strides[next] != run * spacing)
                return false;
            run *= t.shape[next];
        }
        to->strides[axis] = spacing;
        spacing *= to->shape[axis], run /= to->shape[axis];
    }
    return true;
}
