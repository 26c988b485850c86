/* The rotary embedding as solvers on every device see it. */
#ifndef OPS_ATTENTION_ROTARY_H
#define OPS_ATTENTION_ROTARY_H

#include "attention/attention.h"

enum { ROTARY_X, ROTARY_COS, ROTARY_SIN, ROTARY_POSITIONS, ROTARY_Y, ROTARY_OPERANDS };

typedef struct rotary_problem {
    int64_t batch, heads, seq, dim, pairs, table_rows;
    head_layout layout[ROTARY_OPERANDS]; /* a table's rows count as tokens */
    bool interleaved;
} rotary_problem;

/* A token's row of the tables, or -1 if it lies outside them. */
ANY_DEVICE int64_t table_row(const rotary_problem *p, const void *positions, int64_t batch,
                             int64_t token) {
    const head_layout *layout = &p->layout[ROTARY_POSITIONS];
    if (!positions)
        return token;
    int64_t row = load_index(positions, layout->dtype, token_offset(layout, batch, 0, token));
    return row >= 0 && row < p->table_rows ? row : -1;
}

ops_status check_rotary_types(const void *untyped);

extern const solver_list rotary_cpu_solvers, rotary_cuda_solvers;
extern const struct case_syntax rotary_syntax;
extern const struct reference rotary_reference;

#endif
