/* Attention as solvers on every device see it.
 *
 * The query heads that share a head of k and v form a "group". Its queries are numbered as rows,
 * token by token, so that neighbouring rows see nearly the same keys under a causal mask. */
#ifndef OPS_ATTENTION_ATTENTION_H
#define OPS_ATTENTION_ATTENTION_H

#include "core/solver.h"
#include "tensor/types.h"

#include <ops/attention.h>

enum {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_MASK,
    ATTENTION_KEY_LENGTHS,
    ATTENTION_Y,
    ATTENTION_LSE,
    ATTENTION_OPERANDS,

    ATTENTION_DY = ATTENTION_OPERANDS,
    ATTENTION_DLSE,
    ATTENTION_DQ,
    ATTENTION_DK,
    ATTENTION_DV,
    ATTENTION_DMASK,
    ATTENTION_BACKWARD_OPERANDS
};

/* Typical values of q lie within this of zero: wide enough for a softmax far from uniform. */
enum { ATTENTION_Q_RANGE = 4 };

/* A tensor of shape (n, heads, tokens, columns). An absent one has the type 0. */
typedef struct head_layout {
    int64_t batch, head, token, col;
    ops_dtype dtype;
} head_layout;

typedef struct attention_problem {
    int64_t batch, heads, kv_heads, seq, kv_seq, dim, v_dim;
    int64_t group_heads, group_rows;
    head_layout layout[ATTENTION_BACKWARD_OPERANDS];
    float scale;
    ops_causal causal;
    bool strict;

    /* Of a backward call. */
    bool accumulate;
    int64_t dmask_shape[4];
} attention_problem;

ANY_DEVICE int64_t token_offset(const head_layout *layout, int64_t batch, int64_t head,
                                int64_t token) {
    return batch * layout->batch + head * layout->head + token * layout->token;
}

ANY_DEVICE int64_t key_length(const attention_problem *p, const void *lengths, int64_t batch) {
    const head_layout *layout = &p->layout[ATTENTION_KEY_LENGTHS];
    int64_t length =
        lengths ? load_index(lengths, layout->dtype, batch * layout->batch) : p->kv_seq;
    return length < 0 ? 0 : length < p->kv_seq ? length : p->kv_seq;
}

/* How many of a sequence's first keys the causal mask lets a token see. */
ANY_DEVICE int64_t visible_keys(const attention_problem *p, int64_t length, int64_t token) {
    int64_t end = token + 1 + (p->causal == OPS_CAUSAL_BOTTOM_RIGHT ? length - p->seq : 0);
    return !p->causal || end > length ? length : end < 0 ? 0 : end;
}

/* The share of all pairs of a query and a key that the causal mask leaves. */
double visible_share(const attention_problem *p);

/* Of a tensor whose axes are the first of (n, heads, tokens, columns). */
head_layout head_layout_of(const ops_tensor *tensor);

ops_status analyze_attention(const void *untyped, void *problem);
ops_status check_attention_types(const void *untyped);
void refine_attention_operand(const void *untyped, int operand, ops_operand *described);

extern const solver_list attention_cpu_solvers, attention_cuda_solvers;
extern const struct case_syntax attention_syntax;
extern const struct reference attention_reference;

#endif
