/* The description of an operator: all that the core, and through it the tools, know about one. */
#ifndef OPS_CORE_OPERATOR_H
#define OPS_CORE_OPERATOR_H

#include "core/solver.h"

enum { MAX_ARGS_BYTES = 384, MAX_PROBLEM_BYTES = 1536 };

/* A `const ops_tensor *` member of an argument struct. */
typedef struct operand_def {
    const char *name;
    size_t offset;
    ops_role role;
    bool optional;
    bool packs;         /* packed weights hold it too */
    const char *may_be; /* the output that this input may be, in place */
} operand_def;

/* OPERAND(ops_gemm_args, bias, OPS_ROLE_INPUT, .optional = true) */
#define OPERAND(type, member, ...)                                                                 \
    { .name = #member, .offset = offsetof(type, member), .role = __VA_ARGS__ }

typedef struct op_def {
    const char *name;
    const char *direction; /* the case line's `dir`; null is "fwd" */
    ops_kind kind;

    /* The argument struct has no padding, since its bytes are a cache key. */
    size_t args_bytes;
    void (*defaults)(void *args);
    const operand_def *operands;
    int operand_count;
    bool takes_tiny_types; /* 4-bit and FP8 tensors reach analyze() */
    int weights;           /* the operand that can be packed... */
    size_t packed_offset;  /* ...and the `packed` member; 0 if there is none */
    /* Optional: a code for the arguments, such as groups, that packed weights depend on. */
    uint64_t (*weight_arrangement)(const void *args);

    /* Checks a call and fills the zeroed `problem` with all that solvers need but the data
     * pointers. Each descriptor is sound by itself, and required ones are present. */
    ops_status (*analyze)(const void *args, void *problem);
    size_t problem_bytes;

    /* Optional: adjusts an operand's role or range of values (-1 to 1) to a call. */
    void (*refine_operand)(const void *args, int operand, ops_operand *described);
    /* Optional: the floating-point operations, for operators that arithmetic bounds. */
    double (*flops)(const void *args);
    /* Optional: the fewest bytes to move, where that is not each operand once. */
    double (*bytes)(const void *args);

    const solver_list *cpu, *cuda;
    /* Optional: replaces the device's list for a problem that other solvers serve, or refuses. */
    ops_status (*pick_solvers)(const void *problem, ops_device where, const solver_list **list);
    const struct reference *reference;
    const struct case_syntax *syntax;

    /* Optional: the operator whose problem this one's is, and whose solvers run it, with the place
     * of each operand among that one's. This one's own lists then only check the types. */
    const struct op_def *solved_as;
    const int *places;
} op_def;

/* Every operator, then a null. */
extern const op_def *const operators[];

/* Room for any argument struct, and for any problem. */
typedef union any_args {
    ops_args head;
    uint64_t words[MAX_ARGS_BYTES / 8];
} any_args;

typedef struct any_problem {
    uint64_t words[MAX_PROBLEM_BYTES / 8];
} any_problem;

/* A caller's argument struct at today's size. With packed weights, the weights' descriptor is that
 * of the packed object. */
typedef struct call {
    const op_def *op;
    any_args args;
    const ops_packed *packed;
} call;

ops_status read_call(const void *args, call *c);

/* The same, for one operator's arguments only. */
ops_status read_call_of(const op_def *op, const void *args, call *c);

/* Checks all but the data pointers, and describes the problem. */
ops_status analyze_call(const call *c, any_problem *problem);

/* The index of the operand with this name, or -1. */
int find_operand(const op_def *op, const char *name);

/* Whether an input is the very output that it may be. */
bool is_in_place(const call *c, int input, int output);

static inline const ops_tensor **operand_slot(const op_def *op, const void *args, int operand) {
    return (const ops_tensor **)((const char *)args + op->operands[operand].offset);
}

static inline const ops_packed **packed_slot(const op_def *op, const void *args) {
    return (const ops_packed **)((const char *)args + op->packed_offset);
}

/* Where solvers find an operand in launch.data and request.alignment. */
static inline int place_of(const op_def *op, int operand) {
    return op->places ? op->places[operand] : operand;
}

static inline const ops_tensor *operand_of(const call *c, int operand) {
    return *operand_slot(c->op, &c->args, operand);
}

#endif
