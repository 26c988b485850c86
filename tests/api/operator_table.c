/* The table in docs/operators.md lists every operator, with just the types that each device takes.
 */
#include "harness/lines.h"
#include "tests/planner.h"

#include <stdio.h>
#include <string.h>

enum { COLUMN_SIZE = 256 };

typedef struct findings {
    uint64_t kinds;
    int wrong_columns;
} findings;

static void check_column(findings *found, ops_context *on, const char *example,
                         const char *column) {
    char line[OPS_LINE_SIZE], types[COLUMN_SIZE] = " ", *end = types + 1;
    for (ops_dtype dtype = OPS_F32; ops_dtype_size(dtype); dtype++) {
        ops_case *typed;
        ops_choice choice = ops_choice_defaults();
        snprintf(line, sizeof line, "%s dtype=%s", example, ops_dtype_name(dtype));
        if (!ops_case_parse(line, &typed) && !ops_query(on, ops_case_args(typed), &choice)) {
            end += sprintf(end, "%s ", ops_dtype_name(dtype));
            found->kinds |= 1ULL << ((const ops_args *)ops_case_args(typed))->kind;
        }
        ops_case_destroy(typed);
    }
    if (strcmp(types, column) != 0)
        print_error("%s takes%son %s\n", example, types, ops_context_isa(on));
    found->wrong_columns += strcmp(types, column) != 0;
}

static bool check_row(void *state, const char *line, const char *place) {
    (void)place;
    findings *found = state;
    char example[COLUMN_SIZE], cpu[COLUMN_SIZE], cuda[COLUMN_SIZE];
    if (sscanf(line, "|%*[^|]| `%255[^`]` |%255[^|]|%255[^|]|", example, cpu, cuda) != 3)
        return true;
    ops_case_destroy(parse_case("%s", example));
    char *own_type = strstr(example, " dtype=");
    if (own_type)
        *own_type = '\0';
    check_column(found, context, example, cpu);
#ifdef OPS_CUDA
    ops_context *gpu = open_planner(&h100, SIZE_MAX);
    check_column(found, gpu, example, cuda);
    ops_context_destroy(gpu);
#endif
    return true;
}

TEST(the_table_of_operators_is_true) {
    findings found = {0};
    MUST(read_lines(CASES_DIR "/../../docs/operators.md", check_row, &found));
    assert_int_equal(found.wrong_columns, 0);
    for (const op_def *const *op = operators; *op; op++)
        MUST(found.kinds >> (*op)->kind & 1 || FAILED("%s has no row", (*op)->name));
}
