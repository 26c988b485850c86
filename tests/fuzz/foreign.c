/* The first byte picks the format. */
#include "bench/foreign.h"
#include "tests/fuzz/input.h"

bool try_input(const uint8_t *data, size_t size) {
    static const char *const formats[] = {"benchdnn:conv", "benchdnn:pool", "benchdnn:matmul",
                                          "onednn-log", "miopen"};
    if (size == 0)
        return false;
    case_list list = {0};
    bool read =
        add_foreign_file(&list, formats[(uint8_t)(*data - '0') % 5], as_file(data + 1, size - 1));
    bool has_cases = read && list.count > 0;
    for (size_t i = 0; i < list.count; i++) {
        ops_case *parsed;
        PROPERTY(ops_case_parse(list.cases[i].line, &parsed) == OPS_OK && list.cases[i].count >= 0);
        ops_case_destroy(parsed);
    }
    free_case_list(&list);
    return has_cases;
}
