/* The cases that a tool is given, as lines or as files of lines. */
#ifndef OPS_HARNESS_CASE_LIST_H
#define OPS_HARNESS_CASE_LIST_H

#include "harness/message.h"

/* Text, since a parsed case is some 3 KiB and a log may have millions. */
typedef struct listed_case {
    char *line;  /* canonical */
    char *name;  /* or "" */
    char *place; /* "path:number", or an argument in quotes */
    int64_t count;
} listed_case;

typedef struct case_list {
    listed_case *cases;
    size_t count, capacity;
    void *index; /* finds a case by its line and name */
} case_list;

/* Adds the case of a line, if it has one. A repeat adds to the count of the first of its name. */
bool add_case_line(case_list *list, const char *line, const char *place);

/* Adds a command-line argument: a case line, a file of them, or "-" for standard input. */
bool add_case_argument(case_list *list, const char *argument);

void free_case_list(case_list *list);

/* Spells any text as a value in a case line. `quoted` has room for twice the text, and 3 more. */
const char *quote_value(const char *text, char *quoted);

/* Prints a case as a line that reads back with its name and count. */
void print_case(const listed_case *listed);

#endif
