#include "tests/fuzz/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_input(data, size);
    return 0;
}

void violated(const char *property) {
    printf("false: %s\nlast error: %s\n", property, ops_last_error(NULL));
    fflush(stdout);
    abort();
}

const char *as_text(const uint8_t *data, size_t size) {
    static char *text;
    free(text);
    return text = strndup((const char *)data, size);
}

const char *as_file(const uint8_t *data, size_t size) {
    static int file;
    static char path[32];
    if (!*path)
        snprintf(path, sizeof path, "/dev/fd/%d", file = memfd_create("input", 0));
    PROPERTY(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    return path;
}

ops_context *shared_context(void) {
    static ops_context *context;
    ops_context_options options = ops_context_defaults();
    options.threads = 3;
    PROPERTY(context || ops_context_create(&options, &context) == OPS_OK);
    return context;
}

void check_valid_case(const ops_case *valid) {
    char line[OPS_LINE_SIZE], again[OPS_LINE_SIZE];
    ops_case *parsed;
    ops_case_format(valid, line);
    PROPERTY(ops_case_parse(line, &parsed) == OPS_OK);
    ops_case_format(parsed, again);
    PROPERTY(!strcmp(line, again));
    ops_case_destroy(parsed);
    ops_choice choice = ops_choice_defaults();
    ops_status status = ops_query(shared_context(), ops_case_args(valid), &choice);
    PROPERTY(status == OPS_OK || (status == OPS_UNSUPPORTED && *ops_last_error(shared_context())));
}
