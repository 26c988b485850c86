#include "tests/solvers.h"

#include <ops/norm.h>

#include <math.h>

/* The folded convolution must give what the convolution and the batchnorm gave in turn. */
static void check_fold(const char *keys, const char *output_shape) {
    workload first, second;
    make_workload(&first, "conv c=4 k=6 in=5x5 kernel=3 packed=0 %s", keys);
    make_workload(&second, "batchnorm shape=%s epsilon=0.25", output_shape);
    ops_conv_args conv = *(const ops_conv_args *)ops_case_args(first.live.call);
    ops_batchnorm_args norm = *(const ops_batchnorm_args *)ops_case_args(second.live.call);
    norm.x = conv.y;
    MUST(succeeded(context, ops_conv(context, &conv)) &&
         succeeded(context, ops_batchnorm(context, &norm)));

    float values[6];
    ops_tensor fresh = ops_tensor_vector(OPS_F32, values, LENGTH(values));
    const ops_tensor *bias = conv.bias ? conv.bias : &fresh;
    MUST(succeeded(NULL, ops_fold_batchnorm(&conv, &norm, conv.w, bias)));
    conv.bias = bias;
    MUST(succeeded(context, ops_conv(context, &conv)));
    for (int64_t i = 0; i < ops_tensor_elements(conv.y); i++)
        assert_true(fabs(get_element(conv.y, i) - get_element(norm.y, i)) < 1e-5);
    workload_destroy(&first);
    workload_destroy(&second);
}

TEST(a_folded_convolution_gives_the_same) {
    check_fold("", "1x6x3x3");
    check_fold("bias=1 scale=1 groups=2 layout=nchw", "1x6x3x3");
    check_fold("bias=1 groups=2 transposed=1", "1x6x7x7");
}

TEST(the_bias_may_replace_the_shift) {
    float weight = 3, shift = 1, mean = 2, variance = 0.25F;
    ops_tensor w = ops_tensor_nchw(OPS_F32, &weight, 1, 1, 1, 1);
    ops_tensor bias = ops_tensor_vector(OPS_F32, &shift, 1);
    ops_tensor means = ops_tensor_vector(OPS_F32, &mean, 1);
    ops_tensor variances = ops_tensor_vector(OPS_F32, &variance, 1);
    ops_conv_args conv = ops_conv_defaults();
    ops_batchnorm_args norm = ops_batchnorm_defaults();
    conv.w = &w, norm.shift = &bias, norm.running_mean = &means, norm.running_var = &variances;
    norm.epsilon = 0;
    assert_int_equal(ops_fold_batchnorm(&conv, &norm, &w, &bias), OPS_OK);
    assert_true(weight == 6 && shift == -3);
}

TEST(a_refused_fold_writes_nothing) {
    float weights[] = {1, 2}, biases[] = {3, 4}, statistics[] = {5, 6, 7};
    ops_tensor w = ops_tensor_nchw(OPS_F32, weights, 2, 1, 1, 1),
               bias = ops_tensor_vector(OPS_F32, biases, 2);
    ops_tensor right = ops_tensor_vector(OPS_F32, statistics, 2),
               wrong = ops_tensor_vector(OPS_F32, statistics, 3);
    ops_conv_args conv = ops_conv_defaults();
    ops_batchnorm_args norm = ops_batchnorm_defaults();
    conv.w = &w, norm.running_mean = &right;
    assert_int_equal(ops_fold_batchnorm(&conv, &norm, &w, &bias), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "fold_batchnorm: running_var is required");
    norm.running_var = &wrong;
    assert_int_equal(ops_fold_batchnorm(&conv, &norm, &w, &bias), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "running_var's shape (3) must be 2");
    norm.running_var = &bias;
    assert_int_equal(ops_fold_batchnorm(&conv, &norm, &w, &bias), OPS_INVALID_ARGUMENT);
    assert_contains(ops_last_error(NULL), "bias is an output, so it must not overlap running_var");
    assert_true(weights[0] == 1 && weights[1] == 2 && biases[0] == 3 && biases[1] == 4);
}
