#include "tests/fuzz/input.h"

#include "harness/workload.h"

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

static bool is_small(const ops_case *valid) {
    const double most_elements = 4096, most_bytes = 1 << 16, most_flops = 1e5;
    double elements = 0;
    EACH_OPERAND (i, operand, valid)
        elements += (double)ops_tensor_elements(operand->tensor);
    return elements <= most_elements && instance_bytes(valid) <= most_bytes &&
           ops_case_flops(valid) <= most_flops;
}

/* Any number may be an argument here, so the results have no bounds to be held to. */
static void run_beside_guards(const ops_case *valid, placement where) {
    workload w;
    PROPERTY(workload_create(&w, shared_context(), valid, where) &&
             workload_fill(&w, DATA_RANDOM, 1) && workload_pack(&w) && workload_run(&w) == OPS_OK);
    workload_destroy(&w);
}

void check_valid_case(const ops_case *valid) {
    char line[OPS_LINE_SIZE], again[OPS_LINE_SIZE];
    ops_case *parsed;
    ops_case_format(valid, line);
    PROPERTY(ops_case_parse(line, &parsed) == OPS_OK);
    ops_case_format(parsed, again);
    if (strcmp(line, again) != 0)
        printf("%s\n%s\n", line, again);
    PROPERTY(!strcmp(line, again));
    ops_case_destroy(parsed);
    ops_choice choice = ops_choice_defaults();
    ops_status status = ops_query(shared_context(), ops_case_args(valid), &choice);
    PROPERTY(status == OPS_OK || (status == OPS_UNSUPPORTED && *ops_last_error(shared_context())));
    if (status == OPS_OK && is_small(valid))
        run_beside_guards(valid, strlen(line) % 2 ? PLACE_BEFORE_GUARD : PLACE_AFTER_GUARD);
}
