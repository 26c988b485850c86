/* Adding up compared elements to a verdict. */
#ifndef OPS_REF_TALLY_H
#define OPS_REF_TALLY_H

#include "ref/reference.h"

typedef struct comparison {
    const char *operand;
    int rank;
    const int64_t *index;
    bounded expected;
    double actual;
    double share;      /* the error over the bound; 0 for a value that is rounded correctly */
    double usual;      /* the most that the RMS of such errors may be */
    double last_place; /* of the expected value, in the output's type */
    ops_dtype dtype;
} comparison;

/* Zeros are an empty tally. */
typedef struct tally {
    ops_verdict verdict; /* the counts, the maxima and the places */
    double largest_error, largest_value;
    double errors, values, squared_errors, squared_values;
    int64_t scaled_count;
    double scaled_errors, squared_scaled_errors;
} tally;

void tally_add(tally *t, const comparison *c);
void tally_merge(tally *t, const tally *other);

/* The errors within one of the `pieces` need not be independent. */
ops_verdict tally_verdict(const tally *t, int64_t pieces, bool random_data);

#endif
