/* Cases from the inside, and what parsing and formatting share. */
#ifndef OPS_CASE_CASE_H
#define OPS_CASE_CASE_H

#include "case/syntax.h"

enum { CASE_NAME_SIZE = 256 };

struct ops_case {
    call call; /* its tensor pointers point into `tensors` */
    ops_tensor tensors[OPS_MAX_OPERANDS];
    int64_t offset[OPS_MAX_OPERANDS];
    bool in_place[OPS_MAX_OPERANDS];
    bool wants_packing;
    int64_t count;
    char name[CASE_NAME_SIZE];

    ops_operand listed[OPS_MAX_OPERANDS]; /* those that are present */
    int listed_count;
};

/* Checks a draft whose `tensors` are filled in or zeroed, and gives a finished copy. */
ops_status finish_case(const ops_case *draft, ops_case **result);

/* Fills a draft from a call; ops_case_format() takes it as it is. */
ops_status draft_from_args(const void *args, ops_case *draft);

typedef union any_spec {
    any_args args;
    char bytes[MAX_SPEC_BYTES];
} any_spec;

/* The keys that every operator has. */
typedef struct common_spec {
    ops_dtype dtype;
    ops_math math;
    int32_t reproducible, packed;
    int64_t count;
} common_spec;
enum { COMMON_DTYPE, COMMON_MATH, COMMON_REPRODUCIBLE, COMMON_PACKED, COMMON_COUNT, COMMON_KEYS };
extern const case_key common_keys[COMMON_KEYS];

/* The keys that every tensor has, after its name and a dot. */
typedef struct tensor_spec {
    ops_dtype dtype;
    int32_t in_place;
    size_list shape, strides;
    int64_t offset;
} tensor_spec;
enum { TENSOR_DTYPE, TENSOR_SHAPE, TENSOR_STRIDES, TENSOR_OFFSET, TENSOR_IN_PLACE, TENSOR_KEYS };
extern const case_key tensor_keys[TENSOR_KEYS];

static inline const char *direction_of(const op_def *op) {
    return op->direction ? op->direction : "fwd";
}

#endif
