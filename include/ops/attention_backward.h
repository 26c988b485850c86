/* The gradients of attention. */
#ifndef OPS_ATTENTION_BACKWARD_H
#define OPS_ATTENTION_BACKWARD_H

#include <ops/attention.h>

/* Takes the arguments of an ops_attention() call, with the y and lse that it wrote, and computes
 * the weights again, in memory that is linear in the sequence lengths:
 *
 *     p  = exp(scale * q k^T + mask - lse), or 0 for a hidden key
 *     ds = p * (dy v^T - sum(dy * y) + dlse), with a sum for each query
 *     dq = scale * ds k       dk = scale * ds^T q       dv = p^T dy       dmask = ds
 *
 * dk and dv are summed over the query heads that share them, and dmask over the axes along which
 * the mask broadcasts. Every run gives the same bits.
 *
 * Shapes    As for ops_attention(). A gradient has the shape of its tensor, and any strides.
 * Types     lse and dlse: f32. The others: f32, f16 or bf16; on CUDA all but the masks the same.
 *           Sums are f32; p and ds may be rounded to q's type. A p above 1, which only an inexact
 *           lse gives, may be taken as 1.
 * Hiding    A query whose lse is -infinity has no gradient, and adds to none. Keys past a
 *           sequence's length are never read, and their gradients are zero. Elsewhere a NaN or an
 *           infinity may reach the gradients of the queries and keys that it is hidden from.
 * Aliasing  No gradient may overlap another operand.
 * Errors    As for ops_attention(); dmask needs a float mask. */
typedef struct ops_attention_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *q, *k, *v, *y, *lse, *dy;
    const ops_tensor *mask, *key_lengths;   /* optional */
    const ops_tensor *dlse;                 /* optional input, for a loss that also uses lse */
    const ops_tensor *dq, *dk, *dv, *dmask; /* outputs, each optional */
    float scale;                            /* NaN, the default, stands for 1 / sqrt(dim) */
    ops_causal causal;
    int32_t accumulate; /* 1: add to what the outputs hold */
    int32_t reserved;   /* 0 */
} ops_attention_backward_args;

static inline ops_attention_backward_args ops_attention_backward_defaults(void) {
    static ops_attention_backward_args zeros;
    ops_attention_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_ATTENTION_BACKWARD;
    args.scale = NAN;
    return args;
}

OPS_API ops_status ops_attention_backward(ops_context *context,
                                          const ops_attention_backward_args *args);

#endif
