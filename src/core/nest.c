#include "core/nest.h"

#include <stdlib.h>

ops_status loops_of(const ops_tensor *like, int count, const ops_tensor *const *tensors,
                    const char *const *names, loop *loops) {
    for (int axis = 0; axis < like->rank; axis++)
        loops[axis] = (loop){.size = like->shape[axis]};
    for (int t = 0; t < count; t++) {
        int64_t strides[OPS_MAX_RANK] = {0};
        if (tensors[t])
            TRY(broadcast_strides(names[t], tensors[t], like->rank, like->shape, strides));
        for (int axis = 0; axis < like->rank; axis++)
            loops[axis].stride[t] = strides[axis];
    }
    return OPS_OK;
}

static bool continues(const loop *inner, const loop *outer) {
    for (int t = 0; t < NEST_TENSORS; t++)
        if (outer->stride[t] != inner->stride[t] * inner->size)
            return false;
    return true;
}

nest nest_of(int count, const loop *loops, int leader) {
    nest n = {.rank = 1, .loops[0].size = 1};
    loop sorted[OPS_MAX_RANK];
    int kept = 0;
    for (const loop *l = loops; l < loops + count; l++) {
        if (l->size == 0)
            return (nest){.rank = 1};
        if (l->size == 1)
            continue;
        int at = kept++;
        for (; at > 0 && llabs(sorted[at - 1].stride[leader]) >= llabs(l->stride[leader]); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = *l;
    }
    for (int i = 0; i < kept; i++) {
        loop *last = &n.loops[n.rank - 1];
        if (i == 0)
            *last = sorted[i];
        else if (continues(last, &sorted[i]))
            last->size *= sorted[i].size;
        else
            n.loops[n.rank++] = sorted[i];
    }
    return n;
}
