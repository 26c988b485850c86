#include "tune/table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A bound on a node of the tree, and on malloc's records for that and for the line. */
enum { LINE_OVERHEAD = 80 };

static size_t key_length_of(const char *text) {
    const char *arrow = strstr(text, CHOICE_ARROW);
    return *text == '#' ? 0 : arrow ? (size_t)(arrow - text) : strlen(text);
}

static int compare_keys(const void *first, const void *second) {
    const table_line *a = first, *b = second;
    if (a->key_length != b->key_length)
        return a->key_length < b->key_length ? -1 : 1;
    return memcmp(a->text, b->text, a->key_length);
}

static size_t bytes_of(const table_line *line) {
    return sizeof *line + strlen(line->text) + LINE_OVERHEAD;
}

static void discard(table *t, table_line *line) {
    TAILQ_REMOVE(&t->lines, line, order);
    t->bytes -= bytes_of(line);
    t->choices -= line->key_length > 0;
    free(line);
}

void table_start(table *t) {
    *t = (table){0};
    TAILQ_INIT(&t->lines);
}

void table_trim(table *t, size_t bytes) {
    for (table_line *line = TAILQ_FIRST(&t->lines), *next; line && t->bytes > bytes; line = next) {
        next = TAILQ_NEXT(line, order);
        if (line->key_length)
            tdelete(line, &t->tree, compare_keys);
        discard(t, line);
    }
}

ops_status table_put(table *t, const char *text, bool measured_here) {
    size_t size = strlen(text) + 1;
    table_line *line = malloc(sizeof *line + size), **node = &line;
    if (line) {
        *line = (table_line){.text = memcpy(line + 1, text, size),
                             .key_length = key_length_of(text),
                             .measured_here = measured_here};
        if (line->key_length)
            node = tsearch(line, &t->tree, compare_keys);
    }
    if (!line || !node) {
        free(line);
        return FAIL(OPS_OUT_OF_MEMORY, "cannot allocate a line of the tuning cache");
    }
    t->bytes += bytes_of(line);
    t->choices += line->key_length > 0;
    if (*node == line) {
        TAILQ_INSERT_TAIL(&t->lines, line, order);
    } else {
        TAILQ_INSERT_AFTER(&t->lines, *node, line, order);
        discard(t, *node);
        *node = line;
    }
    return OPS_OK;
}

const table_line *table_find(const table *t, const char *text) {
    table_line wanted = {.text = text, .key_length = key_length_of(text)};
    table_line *const *node = tfind(&wanted, &t->tree, compare_keys);
    return node ? *node : NULL;
}
