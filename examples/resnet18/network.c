#include "network.h"

#include <stdio.h>
#include <string.h>

enum { SIDE = 224, STAGES = 4, BLOCKS = 2, NAME_SIZE = 64 };

typedef struct layer {
    const char *conv, *norm; /* names within the block */
    int stride;
    ops_activation act;
    const ops_tensor *residual;
} layer;

/* Gives the layer's weights and bias with its batchnorm folded in. They replace the file's own. */
static void fold(const checkpoint *file, const char *name, ops_tensor *w, ops_tensor *bias) {
    ops_tensor scale = find_weights(file, name, "weight");
    ops_tensor mean = find_weights(file, name, "running_mean");
    ops_tensor variance = find_weights(file, name, "running_var");
    *bias = find_weights(file, name, "bias");
    ops_conv_args conv = ops_conv_defaults();
    ops_batchnorm_args norm = ops_batchnorm_defaults();
    conv.w = w;
    norm.scale = &scale, norm.shift = bias, norm.running_mean = &mean, norm.running_var = &variance;
    check(NULL, ops_fold_batchnorm(&conv, &norm, w, bias));
}

static const ops_tensor *add_conv(engine *e, const checkpoint *file, const char *block, layer l,
                                  const ops_tensor *x) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", block, l.conv);
    ops_tensor w = find_weights(file, name, "weight"), bias, y;
    snprintf(name, sizeof name, "%s%s", block, l.norm);
    fold(file, name, &w, &bias);

    ops_conv_args conv = ops_conv_defaults();
    conv.x = x, conv.w = add_tensor(e, w), conv.bias = add_tensor(e, bias);
    conv.residual = l.residual, conv.act = l.act;
    for (int axis = 0; axis < 2; axis++) {
        conv.stride[axis] = l.stride;
        conv.pad_before[axis] = conv.pad_after[axis] = w.shape[2 + axis] / 2;
    }
    check(NULL, ops_conv_output(&conv, &y));
    conv.y = add_tensor(e, y);
    add_packed_step(e, &conv);
    return conv.y;
}

static const ops_tensor *add_block(engine *e, const checkpoint *file, int stage, int index,
                                   const ops_tensor *x) {
    char block[NAME_SIZE / 2];
    snprintf(block, sizeof block, "layer%d.%d.", stage + 1, index);
    int stride = stage > 0 && index == 0 ? 2 : 1;
    const ops_tensor *shortcut = x;
    if (stride > 1)
        shortcut = add_conv(e, file, block,
                            (layer){"downsample.0", "downsample.1", stride, OPS_ACT_NONE, NULL}, x);
    x = add_conv(e, file, block, (layer){"conv1", "bn1", stride, OPS_ACT_RELU, NULL}, x);
    return add_conv(e, file, block, (layer){"conv2", "bn2", 1, OPS_ACT_RELU, shortcut}, x);
}

static const ops_tensor *add_pool(engine *e, ops_pool_args pool, const ops_tensor *x) {
    ops_tensor y;
    pool.x = x;
    check(NULL, ops_pool_output(&pool, &y));
    pool.y = add_tensor(e, y);
    add_step(e, &pool);
    return pool.y;
}

/* Scales the largest square in the middle of the image. A crop is only another descriptor. */
static const ops_tensor *add_preprocessing(engine *e, const ops_tensor *image) {
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    int64_t side = image->shape[2] < image->shape[3] ? image->shape[2] : image->shape[3];
    ops_tensor square = *image;
    for (int axis = 2; axis < 4; axis++)
        square = ops_tensor_slice(square, axis, (image->shape[axis] - side) / 2, side);
    ops_preprocess_args step = ops_preprocess_defaults();
    step.x = &square, step.y = add_tensor(e, ops_tensor_nhwc(OPS_F32, NULL, 1, SIDE, SIDE, 3));
    memcpy(step.mean, mean, sizeof mean);
    memcpy(step.deviation, deviation, sizeof deviation);
    add_step(e, &step);
    return step.y;
}

static const ops_tensor *add_classifier(engine *e, const checkpoint *file, const ops_tensor *x) {
    ops_pool_args pool = ops_pool_defaults();
    pool.mode = OPS_POOL_AVERAGE, pool.adaptive = 1;
    x = add_pool(e, pool, x);

    ops_tensor features = ops_tensor_matrix(OPS_F32, x->data, 1, x->shape[1]);
    ops_gemm_args gemm = ops_gemm_defaults();
    gemm.a = &features;
    gemm.b = add_tensor(e, ops_tensor_transposed(find_weights(file, "fc", "weight")));
    gemm.bias = add_tensor(e, find_weights(file, "fc", "bias"));
    gemm.y = add_tensor(e, ops_tensor_matrix(OPS_F32, NULL, 1, gemm.b->shape[1]));
    add_packed_step(e, &gemm);

    ops_softmax_args softmax = ops_softmax_defaults();
    softmax.x = softmax.y = gemm.y;
    add_step(e, &softmax);
    return softmax.y;
}

const ops_tensor *add_resnet18(engine *e, const checkpoint *file, const ops_tensor *image) {
    const ops_tensor *x = add_preprocessing(e, image);
    x = add_conv(e, file, "", (layer){"conv1", "bn1", 2, OPS_ACT_RELU, NULL}, x);
    ops_pool_args pool = ops_pool_defaults();
    for (int axis = 0; axis < 2; axis++) {
        pool.kernel[axis] = 3, pool.stride[axis] = 2;
        pool.pad_before[axis] = pool.pad_after[axis] = 1;
    }
    x = add_pool(e, pool, x);
    for (int stage = 0; stage < STAGES; stage++)
        for (int index = 0; index < BLOCKS; index++)
            x = add_block(e, file, stage, index, x);
    return add_classifier(e, file, x);
}
