/* oneDNN wants s32 zero points, and adds even an s32 bias after the scales. So before each run
 * these few values are converted, which takes far less than a primitive of their own would. */
#include "backends/onednn/int8.h"

#include <string.h>

enum { X_SCALE, W_SCALE, Y_SCALE, X_ZERO, W_ZERO, Y_ZERO, BIAS, PARAMETERS };

static const int owners[PARAMETERS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                       DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                       DNNL_ARG_BIAS};

typedef struct parameters {
    const ops_tensor *tensor[PARAMETERS];
    int64_t channels;
} parameters;

static parameters parameters_of(const void *args) {
    const ops_gemm_args *g = args;
    const ops_conv_args *c = args;
    if (((const ops_args *)args)->kind == OPS_KIND_CONV)
        return (parameters){{c->x_scale, c->scale, c->y_scale, c->x_zero_point, c->w_zero_point,
                             c->y_zero_point, c->bias},
                            c->y->shape[1]};
    return (parameters){{g->a_scale, g->scale, g->y_scale, g->a_zero_point, g->b_zero_point,
                         g->y_zero_point, g->bias},
                        g->y->shape[g->y->rank - 1]};
}

static bool is_zero_point(int which) {
    return which >= X_ZERO && which <= Y_ZERO;
}

static void scale_bias(const parameters *p, float *to) {
    const ops_tensor *x_scale = p->tensor[X_SCALE], *w_scale = p->tensor[W_SCALE];
    const int32_t *bias = p->tensor[BIAS]->data;
    const float one = 1, *scale = w_scale ? w_scale->data : &one;
    float common = x_scale ? *(const float *)x_scale->data : 1;
    int64_t stride = w_scale && ops_tensor_elements(w_scale) > 1;
    for (int64_t i = 0; i < p->channels; i++)
        to[i] = (float)bias[i] * (common * scale[i * stride]);
}

static void convert_parameters(const job *j, const void *args) {
    parameters p = parameters_of(args);
    for (int i = 0; i < PARAMETERS; i++) {
        const ops_tensor *t = p.tensor[i];
        void *to;
        if (!t || dnnl_memory_get_data_handle(j->converted[i], &to) != dnnl_success)
            continue;
        if (is_zero_point(i))
            *(int32_t *)to = (int32_t)ops_element_get(t->dtype, t->data, 0);
        else if (t->dtype == OPS_S32)
            scale_bias(&p, to);
        else
            memcpy(to, t->data, (size_t)ops_tensor_elements(t) * sizeof(float));
    }
}

static bool can_take(const parameters *p, int which) {
    const ops_tensor *t = p->tensor[which];
    bool is_single = ops_tensor_elements(t) == 1;
    bool per_channel =
        ops_tensor_elements(t) == p->channels &&
        (is_single || (t->strides[t->rank - 1] == 1 && t->shape[t->rank - 1] == p->channels));
    return (is_zero_point(which) || t->dtype == OPS_F32 || t->dtype == OPS_S32) &&
           (which == BIAS ? per_channel : is_single || (which == W_SCALE && per_channel));
}

dnnl_status_t describe_quantization(job *j, int channel_mask) {
    parameters p = parameters_of(j->args);
    for (int i = 0; i < PARAMETERS; i++) {
        if (!p.tensor[i])
            continue;
        if (!can_take(&p, i))
            return REFUSE(j,
                          "the adapter takes single scales and zero points, and for each channel "
                          "a dense scale and bias of 32 bits");
        int mask = ops_tensor_elements(p.tensor[i]) > 1 ? channel_mask : 0;
        if (is_zero_point(i))
            DNNL(dnnl_primitive_attr_set_zero_points_mask(j->attributes, owners[i], 0));
        else if (i != BIAS)
            DNNL(dnnl_primitive_attr_set_scales_mask(j->attributes, owners[i], mask));
    }
    j->beforehand = convert_parameters;
    return dnnl_success;
}

dnnl_status_t bind_quantization(job *j) {
    parameters p = parameters_of(j->args);
    for (int i = 0; i < PARAMETERS; i++) {
        if (!p.tensor[i])
            continue;
        ops_tensor vector = ops_tensor_vector(is_zero_point(i) ? OPS_S32 : OPS_F32, NULL,
                                              ops_tensor_elements(p.tensor[i]));
        int kind = is_zero_point(i) ? DNNL_ARG_ATTR_ZERO_POINTS : DNNL_ARG_ATTR_SCALES;
        if (i != BIAS) { /* the primitive tells the layout only of a bias */
            DNNL(dnnl_memory_create(&j->converted[i], describe(j, &vector), j->engine,
                                    DNNL_MEMORY_ALLOCATE));
            j->memories[j->memory_count++] = j->converted[i];
        }
        DNNL(bind_temporary(j, i == BIAS ? owners[i] : kind | owners[i], &j->converted[i]));
    }
    return dnnl_success;
}
