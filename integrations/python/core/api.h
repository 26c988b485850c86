/* The argument structs of the public headers, as tables. list_api.py writes them during the build,
 * so Python knows every operator and member that the headers have. Each table ends with zeros. */
#ifndef PYTHON_API_H
#define PYTHON_API_H

#include <ops/call.h>

typedef struct api_constant {
    const char *name; /* "relu" for OPS_ACT_RELU */
    int32_t value;
} api_constant;

typedef enum member_type {
    MEMBER_TENSOR,
    MEMBER_PACKED,
    MEMBER_F32,
    MEMBER_S32,
    MEMBER_S64
} member_type;

typedef struct api_member {
    const char *name;
    size_t offset, bytes; /* an array is a number with more bytes than its type */
    member_type type;
    const api_constant *constants; /* of an enum */
} api_member;

#define API_MEMBER(args, name, ...)                                                                \
    { #name, offsetof(args, name), sizeof(((args *)0)->name), __VA_ARGS__ }

typedef struct api_operator {
    const char *name; /* "conv" for ops_conv_args */
    ops_kind kind;
    size_t bytes;
    const api_member *members;
    void (*write_defaults)(void *args);
} api_operator;

extern const api_operator api_operators[];
extern const api_constant ops_dtype_constants[], ops_device_constants[];

#endif
