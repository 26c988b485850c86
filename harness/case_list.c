#include "harness/case_list.h"

#include "harness/lines.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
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

typedef struct index_entry {
    const char *line, *name;
    size_t position;
} index_entry;

static int compare_entries(const void *first, const void *second) {
    const index_entry *a = first, *b = second;
    int order = strcmp(a->line, b->line);
    return order ? order : strcmp(a->name, b->name);
}

static bool add_case(case_list *list, const ops_case *parsed, const char *place) {
    const int64_t largest_count = ((int64_t)1 << 56) - 1; /* that a case line can give */
    char line[OPS_LINE_SIZE];
    ops_case_format(parsed, line);
    index_entry wanted = {line, ops_case_name(parsed)};
    index_entry *const *found = tfind(&wanted, &list->index, compare_entries);
    if (found) {
        int64_t *count = &list->cases[(*found)->position].count;
        *count += ops_case_count(parsed);
        return *count <= largest_count || FAILED("the counts of this case add up to over 2^56");
    }
    listed_case *added = append(list);
    *added =
        (listed_case){copy_of(line), copy_of(wanted.name), copy_of(place), ops_case_count(parsed)};
    index_entry *entry = must_allocate(1, sizeof *entry);
    *entry = (index_entry){added->line, added->name, list->count - 1};
    return tsearch(entry, &list->index, compare_entries) || FAILED("out of memory");
}

bool add_case_line(case_list *list, const char *line, const char *place) {
    ops_case *parsed;
    bool fine = succeeded(NULL, ops_case_parse(line, &parsed)) &&
                (!parsed || add_case(list, parsed, place));
    ops_case_destroy(parsed);
    return fine;
}

static bool visit_line(void *list, const char *line, const char *place) {
    return add_case_line(list, line, place);
}

bool add_case_argument(case_list *list, const char *argument) {
    if (!strchr(argument, '=') || access(argument, F_OK) == 0)
        return read_lines(argument, visit_line, list);
    char place[OPS_MESSAGE_SIZE];
    snprintf(place, sizeof place, "\"%.200s\"", argument);
    return add_case_line(list, argument, place) || FAILED("%s: %s", place, failure());
}

void free_case_list(case_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->cases[i].line);
        free(list->cases[i].name);
        free(list->cases[i].place);
    }
    free(list->cases);
    tdestroy(list->index, free);
    *list = (case_list){0};
}

const char *quote_value(const char *text, char *quoted) {
    char *out = quoted;
    *out++ = '"';
    for (; *text; *out++ = *text++)
        if (*text == '"' || *text == '\\')
            *out++ = '\\';
    *out++ = '"';
    *out = '\0';
    return quoted;
}

void print_case(const listed_case *listed) {
    char quoted[OPS_LINE_SIZE];
    printf("%s", listed->line);
    if (listed->count != 1)
        printf(" count=%" PRId64, listed->count);
    if (*listed->name)
        printf(" name=%s", quote_value(listed->name, quoted));
    putchar('\n');
}
