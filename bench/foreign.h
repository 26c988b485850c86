/* ops-bench --from: other tools' problem descriptions, turned into case lines. */
#ifndef OPS_BENCH_FOREIGN_H
#define OPS_BENCH_FOREIGN_H

#include "harness/case_list.h"

/* Adds the problems of a file. Those that libops cannot express are reported and counted. */
bool add_foreign_file(case_list *cases, const char *format, const char *path);

/* What follows is for the readers of the formats. */

typedef struct importer {
    case_list *cases;
    const char *driver; /* benchdnn's: "conv", "pool" or "matmul" */
    const char *place;  /* of the line that is being read */
    long problems, skipped, changed;
} importer;

/* The case line of one problem, as it grows. */
typedef struct translation {
    char line[OPS_LINE_SIZE];
    char obstacle[OPS_MESSAGE_SIZE]; /* the first thing that libops cannot express, or "" */
    char change[OPS_MESSAGE_SIZE];   /* the first thing that it does otherwise, or "" */
} translation;

/* Appends a word to the line. */
void put_word(translation *t, const char *format, ...) __attribute__((format(printf, 2, 3)));
void put_sizes(translation *t, const char *key, int count, const int64_t *sizes);
void put_obstacle(translation *t, const char *format, ...) __attribute__((format(printf, 2, 3)));
void put_change(translation *t, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds the case, or reports why not. */
void finish_translation(importer *im, const translation *t);

/* Reads a number from 0 to 2^31 - 1, or if `is_signed` down to its negative, and passes it. */
bool take_number(const char **text, bool is_signed, int64_t *value);

/* Cuts the next word off a line; blanks within double quotes do not end it. Null at the end of the
 * line, and at a word that starts with #. */
char *take_word(char **line);

/* Each fails only on bad syntax. */
bool read_benchdnn(importer *im, const char *path);
bool read_onednn_log(importer *im, const char *path);
bool read_miopen(importer *im, const char *path);

#endif
