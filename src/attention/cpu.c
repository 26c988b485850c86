#include "attention/cpu.h"

view rows_of(const launch *l, int operand, int64_t batch, int64_t head, int64_t token) {
    const head_layout *layout = &((const attention_problem *)l->problem)->layout[operand];
    view all = {l->data[operand], layout->dtype, layout->token, layout->col};
    return view_from(all, token_offset(layout, batch, head, token));
}

query_block query_block_of(const launch *l, int64_t group, range rows) {
    const attention_problem *p = l->problem;
    int64_t batch = group / p->kv_heads, kv_head = group % p->kv_heads;
    return (query_block){.launch = l,
                         .problem = p,
                         .converter = SIMD_PICK(convert_kernels, l->machine),
                         .batch = batch,
                         .kv_head = kv_head,
                         .heads = {kv_head * p->group_heads, p->group_heads},
                         .rows = rows,
                         .length = key_length(p, l->data[ATTENTION_KEY_LENGTHS], batch),
                         .k = rows_of(l, ATTENTION_K, batch, kv_head, 0),
                         .v = rows_of(l, ATTENTION_V, batch, kv_head, 0)};
}

query_block query_block_of_head(const launch *l, int64_t batch, int64_t head, range tokens) {
    const attention_problem *p = l->problem;
    query_block b = query_block_of(l, batch * p->kv_heads + head / p->group_heads, tokens);
    b.heads = (range){head, 1};
    return b;
}

int64_t keys_of_row(const query_block *b, int64_t row) {
    return visible_keys(b->problem, b->length, (b->rows.first + row) / b->heads.count);
}

/* A block's rows are of so many heads. */
static int64_t heads_of(const query_block *b) {
    return min64(b->heads.count, b->rows.count);
}

static int64_t tokens_from(const query_block *b, int64_t row) {
    return ceil_div(b->rows.count - row, b->heads.count);
}

static view head_from(const query_block *b, int operand, int64_t row) {
    int64_t heads = b->heads.count, at = b->rows.first + row;
    return rows_of(b->launch, operand, b->batch, b->heads.first + at % heads, at / heads);
}

void load_rows(const query_block *b, int operand, range cols, float *to, int64_t stride) {
    for (int64_t row = 0; row < heads_of(b); row++)
        b->converter->convert(float_view(to + row * stride, b->heads.count * stride),
                              view_at(head_from(b, operand, row), 0, cols.first),
                              tokens_from(b, row), cols.count);
}

void store_rows(const query_block *b, int operand, int64_t cols, const float *from,
                int64_t stride) {
    for (int64_t row = 0; row < heads_of(b); row++)
        b->converter->convert(head_from(b, operand, row),
                              float_view(from + row * stride, b->heads.count * stride),
                              tokens_from(b, row), cols);
}

void load_queries(const query_block *b, float *to, int64_t stride) {
    load_rows(b, ATTENTION_Q, (range){0, b->problem->dim}, to, stride);
}

void load_mask(const query_block *b, range keys, float *to, int64_t stride) {
    load_rows(b, ATTENTION_MASK, keys, to, stride);
    if (b->problem->layout[ATTENTION_MASK].dtype == OPS_BOOL)
        for (float *row = to; row < to + b->rows.count * stride; row += stride)
            for (int64_t j = 0; j < keys.count; j++)
                row[j] = row[j] == 0 ? -INFINITY : 0;
}

void store_results(const query_block *b, const float *from, int64_t stride, const float *largest,
                   const float *total) {
    store_rows(b, ATTENTION_Y, b->problem->v_dim, from, stride);
    for (int64_t row = 0; row < b->rows.count && b->launch->data[ATTENTION_LSE]; row++)
        *(float *)head_from(b, ATTENTION_LSE, row).data = largest[row] + logf(total[row]);
}

void list_rows(int64_t *at, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; i++)
        at[i] = i * stride;
}

static const solver *const solvers[] = {&attention_flash, &attention_decode, NULL};
const solver_list attention_cpu_solvers = {check_attention_types, solvers};
