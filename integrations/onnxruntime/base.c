#include "base.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_MESSAGE = 1024 };

const OrtApi *ort;

typedef struct trap {
    jmp_buf back;
    const char *subject;
    OrtStatus *volatile status;
} trap;

static _Thread_local trap *innermost;

OrtStatus *attempt(void (*work)(void *state), void *state) {
    trap here = {.status = NULL}, *outer = innermost;
    innermost = &here;
    if (!setjmp(here.back))
        work(state);
    innermost = outer;
    return here.status;
}

void set_subject(const char *subject) {
    innermost->subject = subject;
}

static _Noreturn void unwind(OrtStatus *status) {
    innermost->status = status;
    longjmp(innermost->back, 1);
}

void fail(const char *format, ...) {
    char message[LONGEST_MESSAGE];
    const char *subject = innermost->subject ? innermost->subject : "libops";
    int used = snprintf(message, sizeof message, "%.*s: ", LONGEST_MESSAGE / 2, subject);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);
    unwind(ort->CreateStatus(ORT_FAIL, message));
}

void check_ort(OrtStatus *status) {
    if (status)
        unwind(status);
}

void check_ops(const ops_context *context, ops_status status) {
    REQUIRE(status == OPS_OK, "%s", ops_last_error(context));
}

typedef struct block {
    struct block *next;
    max_align_t contents[];
} block;

void *pool_take(pool *from, size_t bytes) {
    block *b = calloc(1, sizeof *b + bytes);
    REQUIRE(b, "out of memory for %zu bytes", bytes);
    b->next = from->blocks;
    from->blocks = b;
    return b->contents;
}

void *pool_copy(pool *from, const void *original, size_t bytes) {
    void *copy = pool_take(from, bytes);
    return bytes ? memcpy(copy, original, bytes) : copy;
}

char *pool_text(pool *from, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = pool_take(from, bytes);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void pool_drain(pool *all) {
    while (all->blocks) {
        block *b = all->blocks;
        all->blocks = b->next;
        free(b);
    }
}

void *allocate(size_t bytes) {
    void *memory;
    REQUIRE(!posix_memalign(&memory, ALIGNMENT, bytes), "out of memory for %zu bytes", bytes);
    return memory;
}
