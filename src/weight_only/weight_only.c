#include "weight_only/weight_only.h"

#include "core/operator.h"

gemm_problem each_b_matrix(const gemm_problem *p) {
    gemm_problem distinct = *p;
    distinct.batches = 1;
    for (int axis = 0; axis < p->batch_axes; axis++) {
        if (p->strides[GEMM_B_MATRIX].batch[axis] == 0)
            distinct.batch_shape[axis] = 1;
        distinct.batches *= distinct.batch_shape[axis];
    }
    return distinct;
}

ops_dtype packed_zero_type(const gemm_problem *p) {
    ops_dtype given = p->epilogue.dtype[PRODUCT_W_ZERO];
    return !given ? given : is_float(given) ? OPS_F32 : dtypes[given].lowest < 0 ? OPS_S8 : OPS_U8;
}

void list_packing_data(const launch *l, void *data[QUANTIZED_OPERANDS]) {
    for (int i = 0; i < QUANTIZED_OPERANDS; i++) {
        const ops_tensor *tensor = operand_of(l->call, i);
        data[i] = tensor ? tensor->data : NULL;
    }
}

/* Scales and zero points are packed with the one matrix that they belong to. */
static ops_status check_batch_axes(const char *name, const ops_tensor *t, const ops_tensor *b) {
    for (int from_end = 3; t && from_end <= t->rank; from_end++)
        if (t->shape[t->rank - from_end] > 1 &&
            (from_end > b->rank || b->shape[b->rank - from_end] == 1))
            return UNSUPPORTED("the batch axes of %s (%s) must broadcast to those of b (%s)", name,
                               SHAPE_TEXT(t), SHAPE_TEXT(b));
    return OPS_OK;
}

ops_status check_weight_only_types(const void *untyped) {
    const ops_gemm_args *args = untyped;
    for (int i = 0; i < QUANTIZED_OPERANDS; i++) {
        const ops_tensor *tensor = *operand_slot(&gemm_op, args, i);
        if (tensor && tensor->dtype == OPS_F64)
            return UNSUPPORTED("the type of %s (f64) must be f32, f16 or bf16 on this device",
                               gemm_op.operands[i].name);
    }
    TRY(check_batch_axes("group_scale", args->group_scale, args->b));
    return check_batch_axes("b_zero_point", args->b_zero_point, args->b);
}
