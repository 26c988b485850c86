/* The helpers that make descriptors. */
#include "tests/support.h"

TEST(slices_crop_and_concatenate) {
    float from[6] = {1, 2, 3, 4, 5, 6}, to[6] = {0};
    ops_tensor source = ops_tensor_matrix(OPS_F32, from, 2, 3);
    ops_tensor x = ops_tensor_slice(source, -1, 1, 2);
    ops_tensor y = ops_tensor_slice(ops_tensor_matrix(OPS_F32, to, 3, 2), 0, 1, 2);
    ops_copy_args copy = ops_copy_defaults();
    copy.x = &x, copy.y = &y;
    assert_int_equal(ops_copy(context, &copy), OPS_OK);
    assert_memory_equal(to, ((float[]){0, 0, 2, 3, 5, 6}), sizeof to);

    ops_tensor backwards = {from + 5, OPS_F32, 1, {6}, {-1}};
    assert_ptr_equal(ops_tensor_slice(backwards, 0, 2, 3).data, from + 3);
    assert_int_equal(ops_tensor_slice(source, 1, 3, 0).shape[1], 0);
    assert_null(ops_tensor_slice(ops_tensor_vector(OPS_F32, NULL, 4), 0, 1, 2).data);
}

TEST(a_slice_outside_its_tensor_or_within_a_byte_is_refused) {
    char bytes[4] = {0};
    ops_tensor nibbles = ops_tensor_vector(OPS_U4, bytes, 8);
    assert_ptr_equal(ops_tensor_slice(nibbles, 0, 2, 3).data, bytes + 1);
    const int64_t wrong[][3] = {{0, 1, 2},  {1, 0, 1}, {-2, 0, 1},       {0, -2, 2},
                                {0, 2, -1}, {0, 2, 7}, {0, 2, INT64_MAX}};
    for (int i = 0; i < LENGTH(wrong); i++) {
        ops_tensor y = ops_tensor_slice(nibbles, (int)wrong[i][0], wrong[i][1], wrong[i][2]);
        ops_fill_args fill = ops_fill_defaults();
        fill.y = &y;
        assert_int_equal(ops_fill(context, &fill), OPS_INVALID_ARGUMENT);
        assert_contains(ops_last_error(context), "y's rank (-1)");
        assert_int_equal(ops_tensor_bytes(&y, NULL), 0);
    }
}
