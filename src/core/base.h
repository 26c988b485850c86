/* Small things that every file uses: errors in words, and integer arithmetic. */
#ifndef OPS_CORE_BASE_H
#define OPS_CORE_BASE_H

#include <ops/ops.h>

#include <stdbool.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ops_status tried = (call);                                                                 \
        if (tried != OPS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Sets this thread's error message. */
void set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *error_message(void);

/* Each sets the message and is the status. A message names the argument, its value and the rule. */
#define FAIL(status, ...) (set_error(__VA_ARGS__), (status))
#define INVALID(...) FAIL(OPS_INVALID_ARGUMENT, __VA_ARGS__)
#define UNSUPPORTED(...) FAIL(OPS_UNSUPPORTED, __VA_ARGS__)

/* If `status` is a failure, puts "subject: " before the message. Returns `status`. */
ops_status blame(const char *subject, ops_status status);

/* Copies a caller's sized struct over `full`, which holds the defaults. The caller's may be
 * shorter, down to `least` bytes. */
ops_status read_sized(const char *name, const void *given, size_t least, void *full, size_t size);

/* Copies `full` to a caller's sized struct, as far as that reaches. */
ops_status write_sized(const char *name, void *given, const void *full, size_t size);

enum { CACHE_LINE = 64, DEVICE_ALIGNMENT = 256 };

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp64(int64_t value, int64_t low, int64_t high) {
    return min64(max64(value, low), high);
}

/* Rounded division by a positive number, for either sign of `a`. */
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

static inline int64_t floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_div(a, multiple) * multiple;
}

typedef struct range {
    int64_t first, count;
} range;

/* Part `index` of `total` items cut into `parts` near-equal parts at multiples of `unit`. */
static inline range split_evenly(int64_t total, int64_t unit, int64_t parts, int64_t index) {
    range part = {0, total};
    if (parts > 1) {
        int64_t units = ceil_div(total, unit), each = units / parts, longer = units % parts;
        part.first = min64((index * each + min64(index, longer)) * unit, total);
        part.count = min64((each + (index < longer)) * unit, total - part.first);
    }
    return part;
}

#endif
