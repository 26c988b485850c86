/* Case lines: one operator call as one line of text, such as
 *
 *     conv n=1 c=64 k=64 in=56x56 kernel=3x3 pad=1 bias=1 act=relu
 *
 * and cases: calls that own their descriptors, for tools that treat all operators alike.
 * The message of a failure here is ops_last_error(NULL). */
#ifndef OPS_CASE_H
#define OPS_CASE_H

#include <ops/call.h>

/* The longest case line, with its terminating zero. */
#define OPS_LINE_SIZE 4096

/* The most tensors that one call has. */
#define OPS_MAX_OPERANDS 16

typedef struct ops_case ops_case;

typedef enum ops_role {
    OPS_ROLE_INPUT = 0,
    OPS_ROLE_OUTPUT = 1,
    OPS_ROLE_UPDATED = 2 /* read, then written */
} ops_role;

/* One tensor of a case. */
typedef struct ops_operand {
    const char *name;   /* as in the argument struct */
    ops_tensor *tensor; /* the case's own descriptor: set its data pointer before running */
    ops_role role;
    int32_t is_weights; /* 1: the operand that ops_pack() packs */
    int32_t same_as;    /* in place: the index of the output whose memory it is; else -1 */
    int32_t offset;     /* it starts so many elements past an aligned address */
    double low, high;   /* the range that valid, typical values lie in */
} ops_operand;

/* Parses and checks a line. A blank one or a comment gives OPS_OK and a null case. */
OPS_API ops_status ops_case_parse(const char *line, ops_case **result);

/* Checks a call and copies it with its descriptors, data pointers included, so that an engine can
 * keep it and run it later. */
OPS_API ops_status ops_case_from_args(const void *args, ops_case **result);

OPS_API ops_status ops_case_copy(const ops_case *original, ops_case **result);
OPS_API void ops_case_destroy(ops_case *self);

/* The argument struct, for ops_run() and the like. */
OPS_API const void *ops_case_args(const ops_case *self);

/* The tensors that are present, from index 0 until the result is null. */
OPS_API const ops_operand *ops_case_operand(const ops_case *self, int index);

/* The line's `name` (or ""), `count` and `packed` keys. */
OPS_API const char *ops_case_name(const ops_case *self);
OPS_API int64_t ops_case_count(const ops_case *self);
OPS_API int ops_case_wants_packing(const ops_case *self);

/* Makes the call use these packed weights, which the caller keeps, or with null its plain ones. */
OPS_API void ops_case_set_packed(ops_case *self, const ops_packed *packed);

/* The floating-point operations of the plain formula, and the fewest bytes that must move. */
OPS_API double ops_case_flops(const ops_case *self);
OPS_API double ops_case_bytes(const ops_case *self);

/* Write the canonical line of a case, without its name and count, or of a call. */
OPS_API void ops_case_format(const ops_case *self, char line[OPS_LINE_SIZE]);
OPS_API ops_status ops_format(const void *args, char line[OPS_LINE_SIZE]);

#endif
