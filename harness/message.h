/* Failures of the tools' shared code, in words. */
#ifndef OPS_HARNESS_MESSAGE_H
#define OPS_HARNESS_MESSAGE_H

#include <ops/ops.h>

#include <stdbool.h>

/* Sets this thread's message. */
void set_failure(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *failure(void);

/* Sets the message and is false. */
#define FAILED(...) (set_failure(__VA_ARGS__), false)

/* Whether a call of the library succeeded; if not, its message becomes ours. */
bool succeeded(const ops_context *context, ops_status status);

/* Zeroed memory for the tools' own records. Without memory, the program ends. */
void *must_allocate(size_t count, size_t size);

#endif
