/* The lines of a tuning cache, in order and by key. A choice is one line:
 *
 *     CASE # CIRCUMSTANCES -> CONFIGURATION (TIMES)
 *
 * and its key is all before the arrow. */
#ifndef OPS_TUNE_TABLE_H
#define OPS_TUNE_TABLE_H

#include "core/base.h"

#include <sys/queue.h>

#define CHOICE_ARROW " -> "

enum { CHOICE_LINE_SIZE = OPS_LINE_SIZE + 1024 };

typedef struct table_line {
    TAILQ_ENTRY(table_line) order;
    const char *text;
    size_t key_length; /* 0 for a comment */
    bool measured_here;
} table_line;

typedef struct table {
    TAILQ_HEAD(, table_line) lines; /* the oldest first */
    void *tree;                     /* the choices, for tsearch() */
    size_t choices, bytes;
} table;

void table_start(table *t);

/* Drops the oldest lines until the rest take at most `bytes`. */
void table_trim(table *t, size_t bytes);

/* Adds a comment or a choice. That takes the place of one with the same key. */
ops_status table_put(table *t, const char *text, bool measured_here);

/* The choice with the key that `text` is, or starts with; or null. */
const table_line *table_find(const table *t, const char *text);

#endif
