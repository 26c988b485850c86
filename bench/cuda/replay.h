/* Timing on a GPU: events around replays of a graph of calls, which take turns on so many copies of
 * the tensors that none finds its own in the L2 cache. */
#ifndef OPS_BENCH_CUDA_REPLAY_H
#define OPS_BENCH_CUDA_REPLAY_H

#include "bench/timer.h"

/* Gives the context a stream of its own, since the default stream cannot be captured. */
bool replay_open_stream(ops_context *context);

bool replay_calibrate(timer *t);
bool replay_turn(const timer *t, double *seconds);
void replay_release(timer *t);

#endif
