/* What the case lines of convolution and of its gradients share. The weights have the layout of the
 * images. */
#ifndef OPS_CONV_SYNTAX_H
#define OPS_CONV_SYNTAX_H

#include "case/syntax.h"
#include "conv/conv.h"

typedef struct conv_sizes {
    int64_t n, c, k;
    size_list in, kernel, stride, pad, pad_after, dilation, output_pad;
    case_layout layout;
} conv_sizes;

/* For a spec with `args` and `sizes`. The layout's key comes after the operator's own. */
/* clang-format off */
#define CONV_KEYS(spec)                                                                            \
    KEY(spec, "n", sizes.n, KEY_SIZE, "1", .always = true),                                        \
    KEY(spec, "c", sizes.c, KEY_SIZE, NULL),                                                       \
    KEY(spec, "in", sizes.in, KEY_LIST, NULL),                                                     \
    KEY(spec, "k", sizes.k, KEY_SIZE, NULL),                                                       \
    KEY(spec, "kernel", sizes.kernel, KEY_LIST, NULL),                                             \
    KEY(spec, "stride", sizes.stride, KEY_LIST, "1"),                                              \
    KEY(spec, "pad", sizes.pad, KEY_LIST, "0"),                                                    \
    KEY(spec, "pad_after", sizes.pad_after, KEY_LIST, "()"),                                       \
    KEY(spec, "dilation", sizes.dilation, KEY_LIST, "1"),                                          \
    KEY(spec, "groups", args.groups, KEY_SIZE, "1"),                                               \
    KEY(spec, "transposed", args.transposed, KEY_FLAG, "0"),                                       \
    KEY(spec, "output_pad", sizes.output_pad, KEY_LIST, "0")
/* clang-format on */
#define CONV_LAYOUT_KEY(spec)                                                                      \
    KEY(spec, "layout", sizes.layout, KEY_WORD, "nhwc", .words = layout_words)

/* Completes the geometry of a call that has its groups and direction. Describes x, w and y at their
 * places among a product's operands. */
ops_status build_conv(const conv_sizes *sizes, ops_dtype dtype, ops_conv_args *args,
                      ops_tensor *tensors);

void describe_conv(conv_sizes *sizes, const ops_conv_args *args);

#endif
