#include <ops/ops.h>
#include <stdio.h>

int main(void) {
    float image[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, filter[4] = {1, 0, 0, 1}, shift = -7, result[4];
    ops_tensor x = ops_tensor_nhwc(OPS_F32, image, 1, 3, 3, 1);
    ops_tensor w = ops_tensor_nhwc(OPS_F32, filter, 1, 2, 2, 1);
    ops_tensor y = ops_tensor_nhwc(OPS_F32, result, 1, 2, 2, 1);
    ops_tensor bias = ops_tensor_vector(OPS_F32, &shift, 1);

    ops_conv_args conv = ops_conv_defaults();
    conv.x = &x, conv.w = &w, conv.bias = &bias, conv.y = &y;
    conv.act = OPS_ACT_RELU;

    ops_context *context;
    if (ops_context_create(NULL, &context) != OPS_OK || ops_conv(context, &conv) != OPS_OK) {
        puts(ops_last_error(context));
        return 1;
    }
    printf("%g %g %g %g\n", result[0], result[1], result[2], result[3]); /* 0 1 5 7 */
    ops_context_destroy(context);
}
