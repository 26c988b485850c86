/* Judging the outputs of one run, and saying in words what is wrong with them. */
#ifndef OPS_CHECK_EXAMINE_H
#define OPS_CHECK_EXAMINE_H

#include "check/job.h"

/* One run of a case on one data set, as the host can read it. */
typedef struct evidence {
    const ops_case *before, *after;
    data_set set;
    bool exact; /* for SET_GIVEN; the other sets have their own rule */
    ops_numerics declared;
    int64_t samples;      /* as for --samples */
    ops_context *context; /* whose threads do the judging */
} evidence;

/* What the random sets have shown of a backend's precision. */
typedef struct clues {
    /* The random set's result, if that left open whether inputs or sums are the short ones. */
    result *undecided;
    double bits;
} clues;

/* Judges the run, and notes what it shows in `r`. False if it is wrong or cannot be judged; the
 * first such finding is the one that `r` keeps. */
bool examine(const evidence *e, clues *found, result *r);

/* Such as "f32", or "inputs of 11 bits, Winograd". */
void describe_class(const ops_numerics *numerics, char text[LABEL_SIZE]);

#endif
