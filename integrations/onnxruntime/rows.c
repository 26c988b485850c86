/* Leaves out the rows that nobody reads. A classifier takes one token from a transformer's last
 * layer, and a language model the last one. Most steps before that treat each row alone, so they
 * need compute only that row. The rows of a tensor lie along its last axis but one. */
#include "plan.h"

enum { MOST_ROW_OPERANDS = 7 };

/* The tensors of a step that have y's rows or broadcast to them, starting with y. */
typedef struct row_operands {
    const ops_tensor *at[MOST_ROW_OPERANDS];
} row_operands;

/* Empty unless each row of y depends on no other row of them. */
static row_operands operands_by_row(const step *s) {
    const union {
        ops_args any;
        ops_gemm_args gemm;
        ops_act_args act;
        ops_binary_args binary;
        ops_layernorm_args layernorm;
        ops_rmsnorm_args rmsnorm;
        ops_attention_args attention;
    } *call = s->args;
    if (s->own)
        return (row_operands){0};
    if (call->any.kind == OPS_KIND_GEMM) {
        const ops_gemm_args *a = &call->gemm;
        return (row_operands){
            {a->y, a->a, a->scale, a->bias, a->residual, a->a_scale, a->a_zero_point}};
    }
    if (call->any.kind == OPS_KIND_ACT)
        return (row_operands){{call->act.y, call->act.x, call->act.slopes}};
    if (call->any.kind == OPS_KIND_BINARY)
        return (row_operands){{call->binary.y, call->binary.a, call->binary.b}};
    if (call->any.kind == OPS_KIND_LAYERNORM) {
        const ops_layernorm_args *a = &call->layernorm;
        if (a->axis == a->y->rank - 1 && !a->mean && !a->inv_std)
            return (row_operands){{a->y, a->x, a->scale, a->shift}};
    }
    if (call->any.kind == OPS_KIND_RMSNORM && call->rmsnorm.axis == call->rmsnorm.y->rank - 1)
        return (row_operands){{call->rmsnorm.y, call->rmsnorm.x, call->rmsnorm.scale}};
    if (call->any.kind == OPS_KIND_ATTENTION && call->attention.causal == OPS_CAUSAL_NONE)
        return (row_operands){{call->attention.y, call->attention.q, call->attention.mask}};
    return (row_operands){0};
}

typedef struct row_span {
    int64_t first, end;
} row_span;

/* The rows of y that a view of the same buffer may touch. y fills that buffer. */
static row_span rows_touched(const ops_tensor *y, const operand *view) {
    const ops_tensor *t = &view->bound;
    int64_t rows = y->shape[y->rank - 2], stride = y->strides[y->rank - 2], period = rows * stride;
    int64_t low = view->byte_offset / (int64_t)ops_dtype_size(y->dtype), high = low;
    for (int axis = 0; axis < t->rank; axis++)
        if (t->shape[axis] > 1 && t->strides[axis] % period != 0)
            *(t->strides[axis] < 0 ? &low : &high) += (t->shape[axis] - 1) * t->strides[axis];
    if (t->dtype != y->dtype || low / period != high / period)
        return (row_span){0, rows};
    return (row_span){low % period / stride, high % period / stride + 1};
}

static void keep_rows(operand *o, row_span kept) {
    ops_tensor *t = &o->bound;
    if (t->rank < 2 || t->shape[t->rank - 2] == 1)
        return;
    o->byte_offset += kept.first * t->strides[t->rank - 2] * (int64_t)ops_dtype_size(t->dtype);
    t->shape[t->rank - 2] = kept.end - kept.first;
}

static void narrow_step(const step *s) {
    row_operands list = operands_by_row(s);
    const ops_tensor *y = list.at[0];
    if (!y || y->rank < 2 || ops_tensor_elements(y) == 0 || !operand_of(y)->home->in_arena)
        return;
    row_span read = {INT64_MAX, 0};
    for (const operand *o = operand_of(y)->home->operands; o; o = o->next)
        if (o != operand_of(y)) {
            row_span rows = rows_touched(y, o);
            read = (row_span){min64(read.first, rows.first), max64(read.end, rows.end)};
        }
    for (int i = 0; i < MOST_ROW_OPERANDS && read.first < read.end; i++)
        if (list.at[i])
            keep_rows(operand_of(list.at[i]), read);
}

void drop_unread_rows(plan *made) {
    int count = 0;
    for (const step *s = made->steps; s; s = s->next)
        count++;
    const step **steps = NEW(&made->memory, const step *, count), **end = steps;
    for (const step *s = made->steps; s; s = s->next)
        *end++ = s;
    while (end > steps)
        narrow_step(*--end);
}
