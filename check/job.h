/* What there is to check, and what comes of it. Both are plain values, since they travel between
 * processes. */
#ifndef OPS_CHECK_JOB_H
#define OPS_CHECK_JOB_H

#include "harness/instance.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* In the order in which a case gets them. */
typedef enum data_set {
    SET_RANDOM,   /* uniform over each operand's range */
    SET_INTEGERS, /* small ones, which make sums exact */
    SET_SHORT,    /* random, with eight significant bits, so that rounding inputs changes nothing */
    SET_EXTREME,  /* what strains the operator: sums of one sign, large values, a large mean */
    SET_NAN,      /* random, with a few NaNs */
    SET_INF,      /* random, with a few infinities */
    SET_END,      /* random, with each tensor ending at an inaccessible page */
    SET_START,    /* random, with each tensor starting at one */
    SET_GIVEN,    /* the job's own values */
    DATA_SETS
} data_set;

extern const char *const set_names[DATA_SETS];

enum { VALUES_SIZE = 512, LABEL_SIZE = 256, TEXT_SIZE = 1024 };

typedef struct job {
    char line[OPS_LINE_SIZE];
    char name[LABEL_SIZE];
    char values[VALUES_SIZE]; /* as for --values, or "" */
    bool exact;               /* those values must give the reference's result exactly */
    unsigned sets;            /* a bit for each data set */
    uint64_t seed;
} job;

typedef enum outcome {
    OUTCOME_PASS,
    OUTCOME_FAIL,
    OUTCOME_UNSUPPORTED,
    OUTCOME_CRASH,
    OUTCOME_TIMEOUT,
    OUTCOME_ERROR, /* ops-check's own trouble, such as a case too large for memory */
    OUTCOMES
} outcome;

static inline bool is_fault(outcome o) {
    return o == OUTCOME_FAIL || o == OUTCOME_CRASH || o == OUTCOME_TIMEOUT;
}

typedef struct result {
    outcome outcome;
    data_set set;       /* the last one that was begun */
    bool is_only_wrong; /* a failure lies in the values alone */
    char message[TEXT_SIZE];
    char where[LABEL_SIZE]; /* the wrong elements, as "last column only" */
    char algorithm[OPS_SOLVER_NAME_SIZE];
    ops_numerics declared;
    char appears[LABEL_SIZE]; /* the precision that the errors point to */
    int64_t elements;         /* of the outputs; measures.checked is less for a sample */
    ops_verdict measures;     /* of the first data set, if it has a size; its pointers are null */
    double seconds;
} result;

/* Sets a result's outcome, with the present failure message, and is false. */
bool conclude(result *r, outcome o);

/* Appends to a string within an array. */
#define APPEND(text, ...) append_text(text, sizeof(text), __VA_ARGS__)
void append_text(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
