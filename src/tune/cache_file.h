/* The tuning cache's file. */
#ifndef OPS_TUNE_CACHE_FILE_H
#define OPS_TUNE_CACHE_FILE_H

#include "tune/table.h"

/* Adds the sound lines of a file to a table, which is kept to `most_bytes`. */
ops_status read_cache_file(const char *path, table *t, size_t most_bytes);

/* Locks a file against other writers, lets `update` change its lines, and replaces it. */
ops_status update_cache_file(const char *path, ops_status (*update)(void *state, table *t),
                             void *state);

/* Turns each run of blanks into one space, and drops those at the ends. */
void squeeze_blanks(char *text);

/* Adds one line without reading the rest, if the file begins and ends as a sound one does. */
ops_status append_to_cache_file(const char *path, const char *line, bool *appended);

#endif
