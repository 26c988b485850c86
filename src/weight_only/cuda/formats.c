#include "weight_only/cuda/formats.h"

#include "core/operator.h"
#include "gemm/cuda/product.h"

#include <string.h>

/* A read and a write, by a kernel that takes any type and strides. */
#define PACKING_SECONDS_PER_BYTE 1.5e-12

int64_t lay_out_matrices(gemm_problem *p, int operand, int64_t lines, int64_t line_length) {
    gemm_strides *s = &p->strides[operand];
    bool by_columns = operand == PRODUCT_W;
    s->row = by_columns ? 1 : line_length, s->col = by_columns ? line_length : 1;
    for (int axis = 0; axis < p->batch_axes; axis++)
        s->batch[axis] = p->strides[GEMM_B_MATRIX].batch[axis] * lines * line_length;
    int64_t elements = each_b_matrix(p).batches * lines * line_length;
    return round_up(bytes_of(p->epilogue.dtype[operand], elements), DEVICE_ALIGNMENT);
}

/* Turns a problem into its packed form in `memory`, which may be null. Returns the bytes. */
static int64_t lay_out(bound_gemm *g, int variant, char *memory) {
    static const int arrays[] = {PRODUCT_GROUP_SCALE, PRODUCT_W_ZERO, PRODUCT_W};
    gemm_problem *p = &g->p;
    if (!p->epilogue.dtype[PRODUCT_GROUP_SCALE])
        p->epilogue.dtype[PRODUCT_GROUP_SCALE] = OPS_F32;
    p->epilogue.dtype[PRODUCT_W_ZERO] = packed_zero_type(p);
    int64_t bytes = 0;
    for (int i = 0; i < COUNT_OF(arrays) - (variant == TABLES_ONLY); i++) {
        if (!p->epilogue.dtype[arrays[i]])
            continue;
        g->data[arrays[i]] = memory ? memory + bytes : NULL;
        bytes +=
            arrays[i] == PRODUCT_W
                ? lay_out_matrices(p, PRODUCT_W, p->n, round_up(p->k, SLICE_DEPTH))
                : lay_out_matrices(p, arrays[i], group_count(p), round_up(p->n, TABLE_COLUMNS));
    }
    return bytes;
}

double weight_bytes(const gemm_problem *p) {
    return (double)lay_out(&(bound_gemm){*p}, TABLES_AND_VALUES, NULL);
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *b,
                           int variant) {
    (void)m, (void)b;
    return (size_t)lay_out(&(bound_gemm){*(const gemm_problem *)problem}, variant, NULL);
}

static ops_status pack(const launch *l, const ops_tensor *b, int variant, void *packed) {
    (void)b;
    bound_gemm from = {each_b_matrix(l->problem)};
    list_packing_data(l, from.data);
    bound_gemm to = from;
    lay_out(&to, variant, packed);
    TRY(copy_tables(l, &from, &to));
    return variant == TABLES_ONLY ? OPS_OK : copy_weights(l, &from, &to, false);
}

const weight_layout weight_columns = {"columns and tables", packed_bytes, pack,
                                      PACKING_SECONDS_PER_BYTE, true};

bound_gemm bind_weights(const launch *l) {
    bound_gemm g = {*(const gemm_problem *)l->problem};
    memcpy(g.data, l->data, sizeof g.data);
    if (l->config->format.layout) {
        g.data[PRODUCT_W] = operand_of(l->call, PRODUCT_W)->data;
        lay_out(&g, l->config->format.variant, l->data[PRODUCT_W]);
    }
    return g;
}

config reading_weights(const request *r, bool may_read_plain) {
    if (((const gemm_problem *)r->problem)->k == 0)
        return (config){.format.variant = ANY_FORMAT};
    if (!r->constant_weights && may_read_plain)
        return (config){0};
    return (config){.format = {&weight_columns, TABLES_AND_VALUES},
                    .seconds = r->constant_weights ? 0 : CUDA_LAUNCH_SECONDS};
}

static int64_t plan_x_copy(const gemm_problem *p, aligning_copy *c) {
    const gemm_strides *x = &p->strides[PRODUCT_X];
    int rows = p->batch_axes;
    *c = (aligning_copy){dtypes[p->epilogue.dtype[PRODUCT_X]].bytes, rows + 2};
    for (int axis = 0; axis < rows; axis++)
        c->shape[axis] = x->batch[axis] ? p->batch_shape[axis] : 1, c->from[axis] = x->batch[axis];
    c->shape[rows] = p->m, c->from[rows] = x->row;
    c->shape[rows + 1] = p->k, c->from[rows + 1] = x->col;
    return round_up(lay_out_copy(c), DEVICE_ALIGNMENT);
}

int64_t aligned_x_bytes(const gemm_problem *p) {
    return plan_x_copy(p, &(aligning_copy){0});
}

ops_status align_x(const launch *l, bound_gemm *g, void *to) {
    aligning_copy copy;
    plan_x_copy(&g->p, &copy);
    gemm_strides *x = &g->p.strides[PRODUCT_X];
    memcpy(x->batch, copy.to, (size_t)g->p.batch_axes * sizeof *x->batch);
    x->row = copy.to[g->p.batch_axes], x->col = 1;
    g->data[PRODUCT_X] = to;
    return run_aligning_copy(l, &copy, l->data[PRODUCT_X], to);
}
