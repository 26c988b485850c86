/* What the tests share. A test program runs on the device named by OPS_TEST_DEVICE (cpu or cuda)
 * with the instruction set named by OPS_ISA, and is skipped where that is missing. */
#ifndef OPS_TESTS_SUPPORT_H
#define OPS_TESTS_SUPPORT_H

#include "harness/workload.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Ends the test with the harness's message if `condition` is false. */
#define MUST(condition)                                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            abandon_test(#condition, __FILE__, __LINE__);                                          \
    } while (0)
_Noreturn void abandon_test(const char *what, const char *file, int line);

/* Defines a test, which needs no list: TEST(empty_tensors_succeed) { ... } */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        register_test(#name, name);                                                                \
    }                                                                                              \
    static void name(void)
void register_test(const char *name, void (*body)(void));

/* The running test's context, with three threads and otherwise the defaults. */
extern ops_context *context;

/* Options for another context on the same device. */
ops_context_options test_options(void);

static inline bool testing_cuda(void) {
    return ops_context_device(context) == OPS_DEVICE_CUDA;
}

/* Parses a case line, which is a printf format; the caller destroys the result. */
ops_case *parse_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Seeded anew for each test. Both ends are included. */
int random_between(int low, int high);
const char *random_word(const char *const *words, int count);
#define RANDOM_WORD(...)                                                                           \
    random_word((const char *[]){__VA_ARGS__}, LENGTH(((const char *[]){__VA_ARGS__})))

void assert_contains(const char *text, const char *part);

/* Asserts that a line does not parse, with a message that holds `part`. */
void assert_refused(const char *line, const char *part);

#endif
