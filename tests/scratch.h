/* Files for tests, in a folder that is removed when the program ends. */
#ifndef OPS_TESTS_SCRATCH_H
#define OPS_TESTS_SCRATCH_H

#include "tests/support.h"

/* A path that is new on each call, and stays valid. */
const char *scratch_path(void);

/* Makes the folders on the way too. */
void write_file(const char *path, const char *text);

/* Valid until the next call. */
const char *file_text(const char *path);

int count_of(const char *text, const char *part);

/* Waits for a child process, and gives its exit status, or -1 if a signal ended it. */
int exit_status_of(int child);

/* A log callback, whose state is a `log_text`. */
typedef struct log_text {
    char text[1 << 14];
} log_text;
void collect_log(void *state, const char *line);

#endif
