/* Convolution: fused with its epilogue, or followed by it as a kernel of its own. */
#include "conv.h"

/* One operation of the epilogue: the activation, or one with a second operand. */
typedef struct stage {
    cudnnPointwiseMode_t mode;
    descriptor operand;
    float factor;
    bool activates;
} stage;

enum { MAX_STAGES = 5 };
enum { FUSED, UNFUSED };

/* No further kernel is quicker than this. */
#define SHORTEST_KERNEL_SECONDS 0.5e-6

static descriptor describe_geometry(graph *g, const ops_conv_args *args) {
    const struct {
        cudnnBackendAttributeName_t name;
        const int64_t *values;
        int64_t neutral; /* for the axis that as_image() adds */
    } lists[] = {{CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, args->stride, 1},
                 {CUDNN_ATTR_CONVOLUTION_DILATIONS, args->dilation, 1},
                 {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, args->pad_before, 0},
                 {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, args->pad_after, 0}};
    int axes = as_image(*args->x).rank - 2;
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                  &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set_attribute(g, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
                  &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set_integer(g, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, axes);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        int64_t widened[] = {lists[i].neutral, lists[i].values[0]};
        set_attribute(g, d, lists[i].name, CUDNN_TYPE_INT64, axes,
                      args->x->rank == 3 ? widened : lists[i].values);
    }
    return finalize(g, d);
}

#define FORM(operation, prefix, small, large, filter)                                              \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR,                              \
            {ATTRIBUTE(prefix, small), ATTRIBUTE(prefix, large), ATTRIBUTE(prefix, filter)},       \
            ATTRIBUTE(prefix, CONV_DESC), ATTRIBUTE(prefix, ALPHA), ATTRIBUTE(prefix, BETA)        \
    }
#define ATTRIBUTE(prefix, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##name

void add_convolution(graph *g, const ops_conv_args *conv, conv_role result,
                     const descriptor tensors[CONV_ROLES]) {
    static const struct {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t tensors[CONV_ROLES], geometry, alpha, beta;
    } forms[CONV_ROLES] = {FORM(FORWARD, FORWARD, Y, X, W),
                           FORM(BACKWARD_DATA, BWD_DATA, DY, DX, W),
                           FORM(BACKWARD_FILTER, BWD_FILTER, DY, X, DW)};
    descriptor d = graph_descriptor(g, forms[result].type);
    for (int role = 0; role < CONV_ROLES; role++)
        set_descriptor(g, d, forms[result].tensors[role], tensors[role]);
    set_descriptor(g, d, forms[result].geometry, describe_geometry(g, conv));
    set_float(g, d, forms[result].alpha, conv->alpha);
    set_float(g, d, forms[result].beta, conv->beta);
    add_operation(g, d);
}

static void add_sum(graph *g, const ops_conv_args *args, descriptor sum) {
    conv_role of_y = args->transposed ? LARGE_IMAGE : SMALL_IMAGE;
    descriptor tensors[CONV_ROLES];
    tensors[of_y] = sum, tensors[!of_y] = image_operand(g, &args->x);
    tensors[FILTER] = image_operand(g, &args->w);
    ops_conv_args bare = *args;
    bare.beta = 0; /* that is a stage of the epilogue */
    add_convolution(g, &bare, of_y, tensors);
}

/* cuDNN's fixed fusion is act(sum + factor * z + bias), so the stages keep that order. */
static int list_stages(graph *g, const ops_conv_args *args, stage *stages) {
    ops_tensor y = as_image(*args->y);
    descriptor residual = args->residual ? image_operand(g, &args->residual) : NULL;
    int count = 0;
    if (args->scale)
        stages[count++] = (stage){CUDNN_POINTWISE_MUL,
                                  operand_tensor(g, &args->scale, per_channel(args->scale, &y)), 1};
    if (args->beta != 0)
        stages[count++] = (stage){CUDNN_POINTWISE_ADD, image_operand(g, &args->y), args->beta};
    if (args->residual && args->residual_mode == OPS_RESIDUAL_ADD)
        stages[count++] = (stage){CUDNN_POINTWISE_ADD, residual, 1};
    if (args->bias)
        stages[count++] = (stage){CUDNN_POINTWISE_ADD,
                                  operand_tensor(g, &args->bias, per_channel(args->bias, &y)), 1};
    if (args->act != OPS_ACT_NONE)
        stages[count++] = (stage){.activates = true};
    if (args->residual && args->residual_mode != OPS_RESIDUAL_ADD) {
        bool adds = args->residual_mode == OPS_RESIDUAL_ADD_AFTER;
        stages[count++] = (stage){adds ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_MUL, residual, 1};
    }
    return count;
}

static void add_epilogue(graph *g, const ops_conv_args *args, descriptor value) {
    stage stages[MAX_STAGES];
    int count = list_stages(g, args, stages);
    for (int i = 0; i < count; i++) {
        descriptor next =
            i + 1 < count ? virtual_tensor(g, as_image(*args->y)) : image_operand(g, &args->y);
        if (stages[i].activates)
            add_activation(g, ACTIVATION_OF(args), value, next);
        else
            add_pointwise(g, stages[i].mode, value, stages[i].operand, stages[i].factor, next);
        value = next;
    }
}

static route fused_route(search *s) {
    const ops_conv_args *args = s->args;
    graph *g = graph_create(s);
    descriptor sum = virtual_tensor(g, as_image(*args->y));
    add_sum(g, args, sum);
    add_epilogue(g, args, sum);
    return fastest_engine(s, g, "fused");
}

static route unfused_route(search *s, bool has_epilogue) {
    const ops_conv_args *args = s->args;
    graph *g = graph_create(s);
    add_sum(g, args, image_operand(g, &args->y));
    route unfused = fastest_engine(s, g, "convolution");
    bool may_win =
        unfused.steps[0] &&
        (!s->best.steps[0] || unfused.seconds + SHORTEST_KERNEL_SECONDS < s->best.seconds);
    if (has_epilogue && may_win) {
        g = graph_create(s);
        add_epilogue(g, args, image_operand(g, &args->y));
        unfused.steps[1] = fastest_engine(s, g, "pointwise").steps[0];
        unfused.seconds = 0;
    }
    if (has_epilogue && !unfused.steps[1])
        destroy_route(&unfused);
    return unfused;
}

void offer_conv(search *s) {
    const ops_conv_args *args = s->args;
    bool has_epilogue =
        args->beta != 0 || args->residual || args->scale || args->bias || args->act != OPS_ACT_NONE;
    bool reads_y = args->beta != 0 || (args->residual && args->residual->data == args->y->data);
    if (s->peer->bare && (args->groups == 1 || reads_y)) {
        complain(s->peer, "only a grouped convolution that does not read y has a bare form");
        return;
    }
    if (!is_packed(args->scale) || !is_packed(args->bias) || !is_packed(args->residual) ||
        (args->residual && !is_packed(args->y))) {
        complain(s->peer,
                 "cuDNN ignores gaps in a scale, a bias or a residual, and may give it those of y");
        return;
    }
    bool fuses = has_epilogue && !s->peer->bare;
    int known = fuses && !reads_y ? recall_winner(s, "form") : -1;
    if (fuses && known != UNFUSED)
        offer_route(s, fused_route(s));
    if (reads_y || known == FUSED)
        return;
    bool unfused_wins = offer_route(s, unfused_route(s, has_epilogue));
    if (fuses && known < 0 && s->best.steps[0])
        record_winner(s, "form", unfused_wins ? UNFUSED : FUSED);
}
