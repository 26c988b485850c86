/* Cutting a case line into its operator and its key=value pairs. */
#ifndef OPS_CASE_LEXER_H
#define OPS_CASE_LEXER_H

#include "core/base.h"

enum { MAX_PAIRS = 128 };

/* Everything is in lower case, except the value of `name`. */
typedef struct lexed_line {
    const char *operator_name; /* null for a line of blanks and comments */
    struct {
        const char *key, *value;
    } pairs[MAX_PAIRS];
    int pair_count;
    char text[OPS_LINE_SIZE + 2 * MAX_PAIRS];
} lexed_line;

ops_status lex_line(const char *line, lexed_line *lexed);

#endif
