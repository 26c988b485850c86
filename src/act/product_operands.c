#include "act/product_operands.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Sets of types. */
enum {
    FLOATS = 1 << OPS_F32 | 1 << OPS_F16 | 1 << OPS_BF16 | 1 << OPS_F64,
    BYTES = 1 << OPS_S8 | 1 << OPS_U8,
    HALF_BYTES = 1 << OPS_S4 | 1 << OPS_U4,
    SUMS = 1 << OPS_S32,
    FP8 = 1 << OPS_F8_E4M3
};

static const char *const form_names[FORMS] = {"float", "int8", "weight-only", "FP8"};

/* The types that each operand may have in each form; none if it must be absent. */
static const unsigned allowed[QUANTIZED_OPERANDS][FORMS] = {
    [PRODUCT_X] = {FLOATS, BYTES, FLOATS, FP8},
    [PRODUCT_W] = {FLOATS, BYTES, BYTES | HALF_BYTES | 1 << OPS_F16 | 1 << OPS_BF16, FP8},
    [PRODUCT_SCALE] = {FLOATS, FLOATS, FLOATS, FLOATS},
    [PRODUCT_BIAS] = {FLOATS, FLOATS | SUMS, FLOATS, FLOATS},
    [PRODUCT_RESIDUAL] = {FLOATS, FLOATS | BYTES, FLOATS, FLOATS},
    [PRODUCT_Y] = {FLOATS, FLOATS | BYTES | SUMS, FLOATS, FLOATS | FP8},
    [PRODUCT_Y_SCALE] = {0, FLOATS, 0, FLOATS},
    [PRODUCT_Y_ZERO] = {0, BYTES, 0, 0},
    [PRODUCT_RESIDUAL_SCALE] = {0, FLOATS, 0, 0},
    [PRODUCT_RESIDUAL_ZERO] = {0, BYTES, 0, 0},
    [PRODUCT_X_SCALE] = {0, FLOATS, 0, FLOATS},
    [PRODUCT_X_ZERO] = {0, BYTES, 0, 0},
    [PRODUCT_W_ZERO] = {0, BYTES, BYTES | HALF_BYTES | FLOATS, 0},
    [PRODUCT_GROUP_SCALE] = {0, 0, FLOATS, 0},
};

/* The tensor that a scale or zero point belongs to. */
static const int owners[QUANTIZED_OPERANDS] = {
    [PRODUCT_SCALE] = PRODUCT_W,
    [PRODUCT_Y_SCALE] = PRODUCT_Y,
    [PRODUCT_Y_ZERO] = PRODUCT_Y,
    [PRODUCT_RESIDUAL_SCALE] = PRODUCT_RESIDUAL,
    [PRODUCT_RESIDUAL_ZERO] = PRODUCT_RESIDUAL,
    [PRODUCT_X_SCALE] = PRODUCT_X,
    [PRODUCT_X_ZERO] = PRODUCT_X,
    [PRODUCT_W_ZERO] = PRODUCT_W,
    [PRODUCT_GROUP_SCALE] = PRODUCT_W,
};

static bool is_zero_point(int operand) {
    return operand == PRODUCT_X_ZERO || operand == PRODUCT_W_ZERO || operand == PRODUCT_Y_ZERO ||
           operand == PRODUCT_RESIDUAL_ZERO;
}

void list_product_types(const op_def *op, const void *args, ops_dtype types[QUANTIZED_OPERANDS]) {
    for (int i = 0; i < QUANTIZED_OPERANDS; i++) {
        const ops_tensor *tensor = i < op->operand_count ? *operand_slot(op, args, i) : NULL;
        types[i] = tensor ? tensor->dtype : 0;
    }
}

product_form form_of(const ops_dtype types[QUANTIZED_OPERANDS]) {
    if (is_int8(types[PRODUCT_X]))
        return FORM_INT8;
    if (types[PRODUCT_X] == OPS_F8_E4M3)
        return FORM_FP8;
    return !is_float(types[PRODUCT_W]) || types[PRODUCT_GROUP_SCALE] ? FORM_WEIGHT_ONLY
                                                                     : FORM_FLOAT;
}

/* "f32, f16 or bf16". f64, which only the reference takes, is left out. */
static sizes_buffer set_text(unsigned set) {
    sizes_buffer buffer = {""};
    for (set &= ~(1U << OPS_F64); set; set &= set - 1) {
        size_t used = strlen(buffer.text);
        const char *joint = !used ? "" : set & (set - 1) ? ", " : " or ";
        snprintf(buffer.text + used, sizeof buffer.text - used, "%s%s", joint,
                 dtype_names[__builtin_ctz(set)]);
    }
    return buffer;
}

static ops_status check_factors(const op_def *op, const epilogue *e) {
    ops_dtype x = e->dtype[PRODUCT_X], w = e->dtype[PRODUCT_W];
    bool has_all_forms = op->operand_count == QUANTIZED_OPERANDS;
    if (allowed[PRODUCT_X][e->form] >> x & 1 && allowed[PRODUCT_W][e->form] >> w & 1 &&
        (has_all_forms || e->form <= FORM_INT8))
        return OPS_OK;
    return UNSUPPORTED("%s (%s) times %s (%s%s) is not supported; these are: floats times floats; "
                       "u8 or s8 times u8 or s8%s",
                       op->operands[PRODUCT_X].name, dtype_names[x], op->operands[PRODUCT_W].name,
                       dtype_names[w], e->dtype[PRODUCT_GROUP_SCALE] ? ", with group_scale" : "",
                       has_all_forms ? "; floats times s8, u8, s4, u4, f16 or bf16, with "
                                       "group_scale or without; e4m3 times e4m3"
                                     : "");
}

static ops_status check_operand(const op_def *op, const epilogue *e, int operand) {
    const char *name = op->operands[operand].name, *owner = op->operands[owners[operand]].name;
    ops_dtype type = e->dtype[operand], owners_type = e->dtype[owners[operand]];
    unsigned set = allowed[operand][e->form];
    if (!set)
        return UNSUPPORTED("%s must be null in %s products", name, form_names[e->form]);
    if (is_single_element(operand) && dtypes[owners_type].bytes != 1)
        return UNSUPPORTED("%s needs a %s of 8 bits (it is %s)", name, owner,
                           owners_type ? dtype_names[owners_type] : "null");
    if (is_zero_point(operand))
        set &= FLOATS | 1U << owners_type;
    if (!(set >> type & 1))
        return UNSUPPORTED("the type of %s (%s) must be %s in this %s product", name,
                           dtype_names[type], set_text(set).text, form_names[e->form]);
    return OPS_OK;
}

static ops_status check_output(const epilogue *e) {
    const ops_dtype *types = e->dtype;
    bool is_sum = !types[PRODUCT_SCALE] && !types[PRODUCT_X_SCALE] && !types[PRODUCT_RESIDUAL] &&
                  !is_float(types[PRODUCT_BIAS]) && e->alpha == 1 && e->beta == 0 &&
                  e->act.kind == OPS_ACT_NONE;
    if (types[PRODUCT_Y] == OPS_S32 && !is_sum)
        return UNSUPPORTED(
            "an s32 y is the sum and an s32 bias; with a scale, alpha, beta, a float "
            "bias, a residual or an activation, y must be f32, f16, bf16, s8 or u8");
    if (dtypes[types[PRODUCT_Y]].bytes == 1 && e->beta != 0)
        return UNSUPPORTED("beta (%g) must be 0 for a y of 8 bits (%s)", (double)e->beta,
                           dtype_names[types[PRODUCT_Y]]);
    return OPS_OK;
}

ops_status check_single_element(const char *name, const ops_tensor *tensor) {
    if (tensor && ops_tensor_elements(tensor) != 1)
        return INVALID("%s's shape (%s) must hold one element", name, SHAPE_TEXT(tensor));
    return OPS_OK;
}

ops_status analyze_product(const op_def *op, const void *args, const epilogue_args *given,
                           epilogue *e) {
    list_product_types(op, args, e->dtype);
    e->form = form_of(e->dtype);
    TRY(check_factors(op, e));
    for (int i = PRODUCT_SCALE; i < QUANTIZED_OPERANDS; i++) {
        if (e->dtype[i])
            TRY(check_operand(op, e, i));
        if (is_single_element(i))
            TRY(check_single_element(op->operands[i].name, *operand_slot(op, args, i)));
    }
    if ((unsigned)given->residual_mode > OPS_RESIDUAL_MUL_AFTER)
        return INVALID("residual_mode (%d) is not an ops_residual_mode", (int)given->residual_mode);
    e->alpha = given->alpha;
    e->beta = given->beta;
    e->residual_mode = given->residual ? given->residual_mode : OPS_RESIDUAL_ADD;
    e->act = given->act;
    TRY(check_activation(&e->act));
    return check_output(e);
}

static int64_t largest_factor(ops_dtype type, ops_dtype zero_point) {
    return type == OPS_S8 && !zero_point ? -INT8_MIN : UINT8_MAX;
}

ops_status check_depth(const epilogue *e, const char *name, int64_t depth) {
    int64_t x = largest_factor(e->dtype[PRODUCT_X], e->dtype[PRODUCT_X_ZERO]);
    int64_t w = largest_factor(e->dtype[PRODUCT_W], e->dtype[PRODUCT_W_ZERO]);
    if (e->form == FORM_INT8 && depth > INT32_MAX / (x * w))
        return UNSUPPORTED("%s (%" PRId64 ") must be at most %" PRId64 ", or a sum of products of "
                           "up to %" PRId64 " * %" PRId64 " could overflow s32",
                           name, depth, INT32_MAX / (x * w), x, w);
    return OPS_OK;
}

ops_status pick_form_solvers(const form_solvers lists[FORMS], const epilogue *e, ops_device where,
                             const solver_list **list) {
    if (e->form == FORM_FLOAT || where == OPS_DEVICE_REFERENCE)
        return OPS_OK;
    char others[64] = "float";
    for (product_form form = FORM_INT8; form < FORMS; form++) {
        const solver_list *own = where == OPS_DEVICE_CPU ? lists[form].cpu : lists[form].cuda;
        size_t used = strlen(others);
        if (own)
            snprintf(others + used, sizeof others - used, ", %s", form_names[form]);
        if (form == e->form)
            *list = own;
    }
    if (!*list)
        return UNSUPPORTED("this device has no %s product (%s times %s); it has these: %s",
                           form_names[e->form], dtype_names[e->dtype[PRODUCT_X]],
                           dtype_names[e->dtype[PRODUCT_W]], others);
    return OPS_OK;
}

/* Half the width of the typical values of a type. */
static double reach_of(ops_dtype type) {
    return is_float(type) ? 1 : (dtypes[type].highest - dtypes[type].lowest + 1) / 2;
}

/* About the RMS of a sum after the scales that are present. */
static double typical_result(const ops_dtype *types, int64_t depth) {
    bool scaled = types[PRODUCT_SCALE] || types[PRODUCT_GROUP_SCALE];
    return sqrt((double)max64(depth, 1)) / 3 *
           (types[PRODUCT_X_SCALE] ? 1 : reach_of(types[PRODUCT_X])) *
           (scaled ? 1 : reach_of(types[PRODUCT_W]));
}

void give_typical_range(const op_def *op, const void *args, int64_t depth, int operand,
                        ops_operand *described) {
    ops_dtype types[QUANTIZED_OPERANDS];
    list_product_types(op, args, types);
    ops_dtype type = types[operand], owner = types[owners[operand]];
    if (form_of(types) == FORM_FLOAT)
        return;
    double low = -1, high = 1;
    if (type == OPS_S32) {
        high = reach_of(OPS_S8) * reach_of(OPS_S8), low = -high;
    } else if (operand == PRODUCT_W_ZERO &&
               !is_float(owner)) { /* so that the weights' mean is small */
        double middle = dtypes[owner].lowest + reach_of(owner);
        low = middle - reach_of(owner) / 8, high = middle + reach_of(owner) / 8;
    } else if (!is_float(type)) {
        low = dtypes[type].lowest, high = dtypes[type].highest;
    } else if (operand == PRODUCT_Y_SCALE || operand == PRODUCT_RESIDUAL_SCALE) {
        double deviations = operand == PRODUCT_Y_SCALE ? 5 : 1; /* that half of the range spans */
        high = deviations * typical_result(types, depth) / reach_of(OPS_S8), low = high / 2;
    } else if (operand >= PRODUCT_X_SCALE ||
               (operand == PRODUCT_SCALE && !types[PRODUCT_GROUP_SCALE])) {
        high = 1 / reach_of(owner), low = high / 2;
    }
    described->low = low, described->high = high;
}
