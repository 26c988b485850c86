#include "tests/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TESTS = 128, EXIT_SKIPPED = 77 };

ops_context *context;

static struct CMUnitTest tests[MAX_TESTS];
static void (*bodies[MAX_TESTS])(void);
static size_t test_count;
static uint64_t random_state;

void abandon_test(const char *what, const char *file, int line) {
    print_error("%s\nis false: %s\n", what, failure());
    _fail(file, line);
    abort();
}

ops_context_options test_options(void) {
    const char *device = getenv("OPS_TEST_DEVICE");
    ops_context_options options = ops_context_defaults();
    options.device = device && !strcmp(device, "cuda") ? OPS_DEVICE_CUDA : OPS_DEVICE_CPU;
    options.threads = 3;
    return options;
}

static int open_context(void **state) {
    (void)state;
    const char *seed = getenv("OPS_TEST_SEED");
    random_state = seed ? strtoull(seed, NULL, 10) : 1;
    ops_context_options options = test_options();
    return ops_context_create(&options, &context) != OPS_OK;
}

static int close_context(void **state) {
    (void)state;
    ops_context_destroy(context);
    return 0;
}

static void run_body(void **state) {
    (*(void (**)(void)) * state)();
}

void register_test(const char *name, void (*body)(void)) {
    if (test_count == MAX_TESTS)
        abort();
    bodies[test_count] = body;
    tests[test_count] =
        (struct CMUnitTest){name, run_body, open_context, close_context, &bodies[test_count]};
    test_count++;
}

ops_case *parse_case(const char *format, ...) {
    char line[OPS_LINE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    ops_case *parsed;
    MUST(succeeded(NULL, ops_case_parse(line, &parsed)) || FAILED("%s: %s", line, failure()));
    return parsed;
}

int random_between(int low, int high) {
    return low + (int)(next_random(&random_state) % (uint64_t)(high - low + 1));
}

const char *random_word(const char *const *words, int count) {
    return words[random_between(0, count - 1)];
}

void assert_contains(const char *text, const char *part) {
    MUST(strstr(text, part) || FAILED("\"%s\" lacks \"%s\"", text, part));
}

void assert_refused(const char *line, const char *part) {
    ops_case *parsed;
    MUST(ops_case_parse(line, &parsed) != OPS_OK || FAILED("%s was accepted", line));
    assert_contains(ops_last_error(NULL), part);
}

/* An argument is a pattern for the names of the tests to run. */
int main(int argc, char **argv) {
    const char *isa = getenv("OPS_ISA");
    if (open_context(NULL)) {
        printf("no context: %s\n", ops_last_error(NULL));
        return test_options().device == OPS_DEVICE_CUDA ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    bool lacks_isa = !testing_cuda() && isa && strcmp(isa, ops_context_isa(context)) != 0;
    close_context(NULL);
    if (lacks_isa) {
        printf("this CPU lacks %s\n", isa);
        return EXIT_SKIPPED;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests(argv[0], tests, test_count, NULL, NULL) ? EXIT_FAILURE : 0;
}
