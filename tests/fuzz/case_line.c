#include "tests/fuzz/input.h"

bool try_input(const uint8_t *data, size_t size) {
    ops_case *parsed;
    if (ops_case_parse(as_text(data, size), &parsed) != OPS_OK) {
        PROPERTY(!parsed && *ops_last_error(NULL));
        return false;
    }
    if (parsed)
        check_valid_case(parsed);
    ops_case_destroy(parsed);
    return true;
}
