#include "harness/case_list.h"

#include "harness/lines.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *copy_of(const char *text) {
    size_t size = strlen(text) + 1;
    return memcpy(must_allocate(size, 1), text, size);
}

static listed_case *append(case_list *list) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        listed_case *grown = must_allocate(list->capacity, sizeof *grown);
        for (size_t i = 0; i < list->count; i++)
            grown[i] = list->cases[i];
        free(list->cases);
        list->cases = grown;
    }
    return &list->cases[list->count++];
}

bool add_case_line(case_list *list, const char *line, const char *place) {
    ops_case *parsed;
    if (!succeeded(NULL, ops_case_parse(line, &parsed)))
        return false;
    if (parsed) {
        char canonical[OPS_LINE_SIZE];
        ops_case_format(parsed, canonical);
        *append(list) = (listed_case){copy_of(canonical), copy_of(ops_case_name(parsed)),
                                      copy_of(place), ops_case_count(parsed)};
    }
    ops_case_destroy(parsed);
    return true;
}

static bool visit_line(void *list, const char *line, const char *place) {
    return add_case_line(list, line, place);
}

bool add_case_argument(case_list *list, const char *argument) {
    if (!strchr(argument, '=') || access(argument, F_OK) == 0)
        return read_lines(argument, visit_line, list);
    return add_case_line(list, argument, "argument") ||
           FAILED("\"%.200s\": %s", argument, failure());
}

void free_case_list(case_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->cases[i].line);
        free(list->cases[i].name);
        free(list->cases[i].place);
    }
    free(list->cases);
    *list = (case_list){0};
}
