/* Patterns, each of which stands for many lines:
 *
 *     {a|b c|}     one of the alternatives, which may nest or be empty
 *     {1..9}       a whole number; {2..8..2} has a step
 *     @            the last such number again
 */
#ifndef OPS_CHECK_PATTERN_H
#define OPS_CHECK_PATTERN_H

#include "check/job.h"

enum { MAX_CHOICES = 16 };

/* Zeros stand for a pattern's first line. */
typedef struct chooser {
    uint64_t *seed; /* if not null, the choices are random, and favour small numbers */
    int made;
    int64_t taken[MAX_CHOICES], possible[MAX_CHOICES];
    int64_t last_number;
} chooser;

void expand_pattern(const char *pattern, chooser *c, char line[OPS_LINE_SIZE]);

/* Moves on from the line that was expanded last; false if that was the pattern's last. */
bool advance_chooser(chooser *c);

#endif
