#include "case/syntax.h"

#include <string.h>

const char *const layout_words[] = {"nhwc", "nchw", NULL};

ops_tensor tensor_in_layout(case_layout layout, ops_dtype dtype, int rank, const int64_t *shape) {
    return layout == LAYOUT_NHWC ? ops_tensor_channels_last(dtype, NULL, rank, shape)
                                 : ops_tensor_dense(dtype, NULL, rank, shape);
}

ops_status expand_list(const char *key, const size_list *list, int axes, int64_t *values) {
    if (list->count != 1 && list->count != axes)
        return INVALID("%s (%s) must have one value, or one for each of the %d spatial axes", key,
                       sizes_text(list->count, list->at).text, axes);
    for (int axis = 0; axis < axes; axis++)
        values[axis] = list->at[list->count == 1 ? 0 : axis];
    return OPS_OK;
}

size_list list_of(int count, const int64_t *values) {
    size_list list = {.count = count};
    memcpy(list.at, values, (size_t)count * sizeof *values);
    return list;
}

size_list collapsed_list(int count, const int64_t *values) {
    for (int i = 1; i < count; i++)
        if (values[i] != values[0])
            return list_of(count, values);
    return list_of(1, values);
}
