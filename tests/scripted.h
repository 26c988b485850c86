/* A device whose solvers compute nothing and take the times that a test gives them, so that tests
 * of the tuner do not depend on a clock. */
#ifndef OPS_TESTS_SCRIPTED_H
#define OPS_TESTS_SCRIPTED_H

#include "tests/support.h"

enum { SCRIPTED_OFFERS = 20 };

/* "scripted.many" offers the configurations 0 to 18, and "scripted.other" 19, which alone reads
 * packed weights and needs workspace. The model likes them in that order. */
extern struct script {
    double seconds[SCRIPTED_OFFERS]; /* of a run; 0 is a millisecond */
    int runs[SCRIPTED_OFFERS];
    int timings;
    bool capturing;
    const char *model;
    int withdrawn; /* a configuration that is not offered, unless 0 */
    int open_ranges;
    char label[OPS_LINE_SIZE]; /* of the last range */
} script;

/* Starts the script afresh, and gives options with an empty tuning cache. */
ops_context_options start_script(ops_tune_mode tune);

/* Replaces `context` by one on the scripted device. */
void open_scripted(const ops_context_options *options);

/* The configuration that `context` has for a case line. Valid until the next call. */
const char *choice_for(const char *line);

#endif
