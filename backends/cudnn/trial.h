/* Timing routes as ops-bench will: as graph replays over tensors that are not in the L2 cache. */
#ifndef OPS_BACKENDS_CUDNN_TRIAL_H
#define OPS_BACKENDS_CUDNN_TRIAL_H

#include "peer.h"

typedef struct trial trial;

/* A trial works on copies of the call's tensors. Null on failure. */
trial *trial_create(const peer *p, const void *args);
void trial_destroy(trial *t);

/* Sets the route's seconds. False if it does not run, or cannot be captured. */
bool trial_time(trial *t, route *r);

#endif
