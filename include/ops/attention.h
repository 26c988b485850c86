/* Attention, and the rotary embedding of its queries and keys. */
#ifndef OPS_ATTENTION_H
#define OPS_ATTENTION_H

#include <ops/call.h>

#include <math.h>

/* Which keys query i sees, of a sequence with `length` keys. */
typedef enum ops_causal {
    OPS_CAUSAL_NONE = 0,
    OPS_CAUSAL_TOP_LEFT = 1,    /* j <= i, as PyTorch's is_causal */
    OPS_CAUSAL_BOTTOM_RIGHT = 2 /* j <= i + length - seq: the queries are the last tokens */
} ops_causal;

/* y = softmax(scale * q k^T + mask) v, in memory that is linear in the sequence lengths.
 *
 * Shapes    q (n, heads, seq, dim), k (n, kv_heads, kv_seq, dim), v (n, kv_heads, kv_seq, v_dim),
 *           y (n, heads, seq, v_dim). kv_heads divides heads, and consecutive query heads share one
 *           head of k and v. A token-major layout or a part of a cache is a choice of strides.
 * Types     q, k, v and y: f32, f16 or bf16; on CUDA all the same. Scores and sums are f32; the
 *           softmax's weights may be rounded to v's type.
 * Hiding    A query that sees no key gives zeros, and an lse of -infinity. Keys past a sequence's
 *           length are never read. The k of any other hidden key has no effect, but its v must be
 *           finite.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit or operands that overlap;
 *           OPS_UNSUPPORTED for other types. */
typedef struct ops_attention_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *q, *k, *v, *y;
    /* Optional; broadcasts to (n, heads, seq, kv_seq). A float mask is added to the scores, and
     * -infinity hides a key. In a bool mask, false does. */
    const ops_tensor *mask;
    /* Optional, (n), s32 or s64: the keys of each sequence, clamped to [0, kv_seq]. */
    const ops_tensor *key_lengths;
    /* Optional output, (n, heads, seq), f32: the natural log of each sum of exp(score). */
    const ops_tensor *lse;
    float scale; /* NaN, the default, stands for 1 / sqrt(dim) */
    ops_causal causal;
} ops_attention_args;

static inline ops_attention_args ops_attention_defaults(void) {
    static ops_attention_args zeros;
    ops_attention_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_ATTENTION;
    args.scale = NAN;
    return args;
}

OPS_API ops_status ops_attention(ops_context *context, const ops_attention_args *args);

/* Turns pair i of each token, (a, b), into (a cos - b sin, b cos + a sin), with column i of the
 * tables' row for that token. Elements beyond the first 2 * pairs are copied.
 *
 * Shapes    x and y (n, heads, seq, dim); cos and sin (rows, pairs), with 2 * pairs <= dim.
 * Types     f32, f16 or bf16. x and y have one type, and so have cos and sin.
 * In place  x may be y.
 * Errors    As for attention. */
typedef struct ops_rotary_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *cos, *sin, *y;
    /* Optional, s32 or s64; broadcasts to (n, seq): each token's row of the tables. One outside the
     * tables turns the token's pairs into NaN. Without it, token t takes row t. */
    const ops_tensor *positions;
    int32_t interleaved; /* pair i is elements 0: (i, i + pairs); 1: (2i, 2i + 1) */
    int32_t reserved;    /* 0 */
} ops_rotary_args;

static inline ops_rotary_args ops_rotary_defaults(void) {
    static ops_rotary_args zeros;
    ops_rotary_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_ROTARY;
    return args;
}

OPS_API ops_status ops_rotary(ops_context *context, const ops_rotary_args *args);

#endif
