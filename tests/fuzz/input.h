/* What the fuzzing targets share. */
#ifndef OPS_TESTS_FUZZ_INPUT_H
#define OPS_TESTS_FUZZ_INPUT_H

#include "harness/message.h"

/* Each target defines it. It says whether the product took the input. */
bool try_input(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Ends the program if a property does not hold. */
#define PROPERTY(condition) ((condition) ? (void)0 : violated(#condition))
_Noreturn void violated(const char *property);

/* The input as a string, and as a file. Each is valid until the next call. */
const char *as_text(const uint8_t *data, size_t size);
const char *as_file(const uint8_t *data, size_t size);

/* A CPU context, made once. */
ops_context *shared_context(void);

/* A valid call has a line that parses to the same call, and the CPU plans it or says why not. */
void check_valid_case(const ops_case *valid);

#endif
