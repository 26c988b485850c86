/* Checking through files, for a backend that runs elsewhere. Each data set has a folder:
 *
 *     manifest.json                the case, and each file's shape and type
 *     a.npy, b.npy, ...            the inputs; y.initial.npy if the call reads its output
 *     y.expected.npy               the reference's result
 *     y.npy                        the user's
 *
 * False from either function is bad usage, with the failure message. */
#ifndef OPS_CHECK_OFFLINE_H
#define OPS_CHECK_OFFLINE_H

#include "check/options.h"

/* ops-check gen CASE DIR */
bool generate_folder(const options *o);

/* ops-check verify DIR */
bool verify_folder(const options *o, int *exit_status);

#endif
