#ifndef OPS_CHECK_SHRINK_H
#define OPS_CHECK_SHRINK_H

#include "check/worker.h"

/* Replaces a job and its failure by the smallest that can be found with the same outcome on the
 * same data set. */
void shrink(worker *w, job *j, result *r);

#endif
