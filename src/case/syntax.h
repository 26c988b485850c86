/* How an operator's calls are spelt as case lines.
 *
 * An operator has a "spec": a struct that starts with its argument struct and goes on with the
 * sizes that a line gives in place of tensors. Keys are members of the spec. The core adds the keys
 * that all operators share, and NAME.shape, NAME.strides and the like for any tensor that differs
 * from what build() makes. */
#ifndef OPS_CASE_SYNTAX_H
#define OPS_CASE_SYNTAX_H

#include "core/operator.h"

typedef struct size_list {
    int count;
    int64_t at[OPS_MAX_RANK];
} size_list;

typedef enum key_type {
    KEY_SIZE,    /* int64_t, not negative */
    KEY_INTEGER, /* int64_t */
    KEY_FLAG,    /* int32_t, 0 or 1 */
    KEY_FLOAT,   /* float */
    KEY_WORD,    /* an enum, spelt by `words` */
    KEY_LIST     /* size_list, as "3x3", or "()" for none */
} key_type;

typedef struct case_key {
    const char *name;
    size_t offset;
    key_type type;
    bool always;              /* printed even at its default */
    const char *fallback;     /* the default, as it is printed; null if the key is required */
    const char *const *words; /* indexed by value, "" for gaps, then a null */
} case_key;

/* KEY(conv_spec, "groups", args.groups, KEY_SIZE, "1") */
#define KEY(spec, text, member, kind, ...)                                                         \
    { .name = (text), .offset = offsetof(spec, member), .type = (kind), .fallback = __VA_ARGS__ }

enum { MAX_SPEC_BYTES = 1024, MAX_KEYS = 40 };

typedef struct case_syntax {
    const case_key *keys; /* in the order of printing */
    int key_count;
    bool packed_by_default;
    /* Completes the spec's arguments, but for the tensor pointers, and describes the tensors that
     * are present, by operand. The others stay zeroed. */
    ops_status (*build)(void *spec, ops_dtype dtype, ops_tensor *tensors);
    /* The reverse: fills in the rest of a zeroed spec from its arguments, which are valid. */
    void (*describe)(void *spec);
} case_syntax;

/* The words of a `layout` key. */
typedef enum case_layout { LAYOUT_NHWC, LAYOUT_NCHW } case_layout;
extern const char *const layout_words[];

ops_tensor tensor_in_layout(case_layout layout, ops_dtype dtype, int rank, const int64_t *shape);

/* Gives one value for each of `axes` axes from a list of that many, or of one for all. */
ops_status expand_list(const char *key, const size_list *list, int axes, int64_t *values);

size_list list_of(int count, const int64_t *values);

/* The reverse of expand_list(). */
size_list collapsed_list(int count, const int64_t *values);

#endif
