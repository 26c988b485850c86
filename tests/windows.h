/* Random windows for the case lines of pooling. Not all of them are valid. */
#ifndef OPS_TESTS_WINDOWS_H
#define OPS_TESTS_WINDOWS_H

#include "tests/support.h"

#include <stdio.h>

/* " key=AxBxC" for `axes` axes. */
static inline int put_list(char *to, const char *key, int axes, int low, int high) {
    int used = sprintf(to, " %s=%d", key, random_between(low, high));
    while (--axes > 0)
        used += sprintf(to + used, "x%d", random_between(low, high));
    return used;
}

static inline void random_windows(char *line) {
    int axes = random_between(1, 3);
    line += put_list(line, "in", axes, 1, (int[]){40, 14, 6}[axes - 1]);
    if (random_between(0, 4) == 0) {
        put_list(line, "out", axes, 1, 7);
        return;
    }
    line += put_list(line, "kernel", axes, 1, 4);
    line += put_list(line, "stride", axes, 1, 3);
    line += put_list(line, "dilation", axes, 1, random_between(1, 3));
    line += put_list(line, "pad", axes, 0, 2);
    put_list(line, "pad_after", axes, 0, 2);
}

#endif
