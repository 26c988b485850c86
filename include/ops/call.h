/* What all operators share. A call is one plain struct, made by its ops_*_defaults() helper; the
 * functions here take a pointer to any such struct as `args`.
 *
 * A call that is refused leaves its outputs untouched. A call with empty outputs does nothing. */
#ifndef OPS_CALL_H
#define OPS_CALL_H

#include <ops/context.h>

typedef enum ops_kind {
    OPS_KIND_GEMM = 1,
    OPS_KIND_CONV = 2,
    OPS_KIND_POOL = 3,
    OPS_KIND_ACT = 4,
    OPS_KIND_SOFTMAX = 5,
    OPS_KIND_BATCHNORM = 6,
    OPS_KIND_LAYERNORM = 7,
    OPS_KIND_RMSNORM = 8,
    OPS_KIND_GROUPNORM = 9,
    OPS_KIND_ATTENTION = 10,
    OPS_KIND_ROTARY = 11,
    OPS_KIND_COPY = 12,
    OPS_KIND_FILL = 13,
    OPS_KIND_GATHER = 14,
    OPS_KIND_BINARY = 15,
    OPS_KIND_REDUCE = 16,
    OPS_KIND_RESIZE = 17,
    OPS_KIND_PREPROCESS = 18,
    OPS_KIND_QUANTIZE = 19,
    OPS_KIND_DEQUANTIZE = 20,
    OPS_KIND_CONV_BACKWARD_DATA = 21,
    OPS_KIND_CONV_BACKWARD_WEIGHTS = 22,
    OPS_KIND_POOL_BACKWARD = 23,
    OPS_KIND_ACT_BACKWARD = 24,
    OPS_KIND_SOFTMAX_BACKWARD = 25,
    OPS_KIND_BATCHNORM_BACKWARD = 26,
    OPS_KIND_LAYERNORM_BACKWARD = 27,
    OPS_KIND_RMSNORM_BACKWARD = 28,
    OPS_KIND_GROUPNORM_BACKWARD = 29,
    OPS_KIND_ATTENTION_BACKWARD = 30
} ops_kind;

/* Every argument struct starts with these members. Structs with a `size` grow only at their end,
 * and the members that an older caller's struct lacks take their defaults. */
typedef struct ops_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    /* 1: the same bits for any batch size, thread count and tuning state, on one device and
     * instruction set. */
    int32_t reproducible;
} ops_args;

/* Runs any operator: ops_run(context, &conv) is ops_conv(context, &conv). */
OPS_API ops_status ops_run(ops_context *context, const void *args);

/* The numeric class of an implementation, which decides its error bound. */
typedef struct ops_numerics {
    int32_t input_bits;       /* factors are rounded to so many significant bits; 0: not at all */
    int32_t accumulator_bits; /* significant bits of sums; 0: those of f32 */
    int32_t winograd;         /* 1: products are formed in a transformed domain */
    int32_t function_bits;    /* activations and softmax err by 2^-bits of max(1, |y|); 0: ULPs */
} ops_numerics;

#define OPS_SOLVER_NAME_SIZE 128

/* How a call runs. */
typedef struct ops_choice {
    uint32_t size;
    int32_t workers; /* CPU threads */
    int64_t tasks;   /* the pieces of work that they share */
    size_t workspace_bytes;
    double estimated_seconds;
    ops_numerics numerics;
    char solver[OPS_SOLVER_NAME_SIZE];        /* "conv.direct" */
    char configuration[OPS_SOLVER_NAME_SIZE]; /* the solver with its settings: "conv.direct:4,2" */
} ops_choice;

static inline ops_choice ops_choice_defaults(void) {
    static ops_choice zeros;
    ops_choice choice = zeros;
    choice.size = sizeof choice;
    return choice;
}

/* Checks a call and tells how it would run. Null data pointers count as aligned. */
OPS_API ops_status ops_query(ops_context *context, const void *args, ops_choice *choice);

/* Calls `visit` for every configuration that could run a call, with a null `refusal`, and for
 * every solver that cannot, with its reason. With `as_packed`, plain weights count as if they were
 * packed in whichever format each configuration reads. */
typedef void (*ops_solver_visitor)(void *state, const ops_choice *choice, const char *refusal);
OPS_API ops_status ops_list_solvers(ops_context *context, const void *args, int as_packed,
                                    ops_solver_visitor visit, void *state);

/* Constant weights in the form that a solver reads. They are immutable, may outlive their context,
 * and serve every context of the same device and instruction set at once. */
typedef struct ops_packed ops_packed;

/* Packs the weights of a typical call; only their data pointer is read, and they may be freed
 * afterwards. The result serves any batch, image size, layout and epilogue. The other arguments
 * (groups, stride, math, ...) and the workspace limit must stay as they were, or a call may be
 * refused. */
OPS_API ops_status ops_pack(ops_context *context, const void *args, ops_packed **packed);
OPS_API void ops_packed_destroy(ops_packed *packed);
OPS_API size_t ops_packed_bytes(const ops_packed *packed);

#endif
