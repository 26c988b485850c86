/* Failures and memory.
 *
 * A failure unwinds to the innermost attempt(), which makes it a status for ONNX Runtime. Memory
 * comes from pools that are freed as a whole, so nothing needs cleaning up on the way. */
#ifndef PROVIDER_BASE_H
#define PROVIDER_BASE_H

#include <onnxruntime_c_api.h>
#include <ops/ops.h>

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define PROVIDER_NAME "LibopsExecutionProvider"

enum {
    API_VERSION = 23, /* the first with plugins; later releases still serve it */
    ALIGNMENT = 64,   /* of tensors: a cache line */
    HUGE_PAGE = 2 << 20,
};

extern const OrtApi *ort;

/* Null, unless work(state) fails. */
OrtStatus *attempt(void (*work)(void *state), void *state);

/* Messages of this attempt's failures start with `subject` from now on. */
void set_subject(const char *subject);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check_ort(OrtStatus *status);
void check_ops(const ops_context *context, ops_status status);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define ORT(function, ...) check_ort(ort->function(__VA_ARGS__))

typedef struct pool {
    struct block *blocks;
} pool;

/* Zeros, which last until the pool is drained. */
void *pool_take(pool *from, size_t bytes);
void *pool_copy(pool *from, const void *original, size_t bytes);
char *pool_text(pool *from, const char *format, ...) __attribute__((format(printf, 2, 3)));
void pool_drain(pool *all);

#define NEW(from, type, count) ((type *)pool_take(from, sizeof(type) * (size_t)(count)))

/* Aligned, not cleared, and for free() to release. */
void *allocate(size_t bytes);

static inline bool equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp64(int64_t number, int64_t low, int64_t high) {
    return min64(max64(number, low), high);
}

/* For a positive `b`. */
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

#endif
