#include "bench/timer.h"

#include "bench/cuda/replay.h"

#include <math.h>
#include <string.h>
#include <time.h>

/* Short, so that all contenders meet the same spells of a shared machine. */
#define TURN_SECONDS 2e-3
/* A call shorter than this has its turn run twice, the first time to undo the other contenders'
 * effect on the caches: a last-level cache takes several passes to give way. */
#define REWARM_SECONDS 30e-3

/* A constant without CUDA, so that no call of bench/cuda/ is left to link. */
#define ON_GPU(context) (OPS_BENCH_CUDA && ops_context_device(context) == OPS_DEVICE_CUDA)

enum { BEYOND_CACHES = 256 << 20 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool time_calls(const timer *t, int64_t calls, double *seconds) {
    double start = now();
    for (int64_t i = 0; i < calls; i++)
        if (!t->call(t->state))
            return false;
    if (!succeeded(t->context, ops_synchronize(t->context)))
        return false;
    *seconds = (now() - start) / (double)calls;
    return true;
}

/* Every thread takes part in the copy, so each core's own caches are emptied too. */
static bool empty_caches(ops_context *context) {
    static char *sweep;
    if (!sweep)
        sweep = memset(must_allocate(BEYOND_CACHES, 1), 1, BEYOND_CACHES);
    const size_t piece = 2 << 20; /* larger copies bypass the caches */
    for (size_t at = 0; at < BEYOND_CACHES; at += 2 * piece)
        if (!succeeded(context, ops_memcpy(context, sweep + at, sweep + at + piece, piece)))
            return false;
    return true;
}

bool timer_open(ops_context *context) {
    return !ON_GPU(context) || replay_open_stream(context);
}

bool timer_calibrate(timer *t) {
    if (ON_GPU(t->context) && t->work)
        return replay_calibrate(t);
    double seconds = 0;
    for (t->calls = 1; time_calls(t, t->calls, &seconds); t->calls *= 4)
        if (t->cold || seconds * (double)t->calls > TURN_SECONDS / 4) {
            t->calls =
                t->cold || seconds > REWARM_SECONDS ? 0 : (int64_t)ceil(TURN_SECONDS / seconds);
            return true;
        }
    return false;
}

bool timer_turn(timer *t, double *seconds) {
    if (ON_GPU(t->context) && t->replay)
        return replay_turn(t, seconds);
    if (t->cold ? !empty_caches(t->context) : t->calls > 0 && !time_calls(t, t->calls + 1, seconds))
        return false;
    return time_calls(t, t->calls ? t->calls : 1, seconds);
}

void timer_release(timer *t) {
    if (ON_GPU(t->context) && t->replay)
        replay_release(t);
}

static bool copy_once(void *state) {
    const copier *c = state;
    ops_context *context = c->to.context;
    return succeeded(context, ops_memcpy(context, c->to.start, c->from.start, c->to.bytes));
}

static bool copier_open(copier *c, ops_context *context) {
    c->timer = (timer){.context = context, .call = copy_once, .state = c};
    return block_create(&c->from, context, PLACE_ON_DEVICE, BEYOND_CACHES, 0) &&
           block_create(&c->to, context, PLACE_ON_DEVICE, BEYOND_CACHES, 0) &&
           block_poison(&c->from) && copy_once(c) && timer_calibrate(&c->timer);
}

bool copier_measure(copier *c, ops_context *context) {
    double seconds;
    if ((c->bandwidth == 0 && !copier_open(c, context)) ||
        !time_calls(&c->timer, c->timer.calls ? c->timer.calls : 1, &seconds)) {
        copier_close(c);
        return false;
    }
    c->bandwidth = 2.0 * BEYOND_CACHES / seconds;
    return true;
}

void copier_close(copier *c) {
    block_destroy(&c->from);
    block_destroy(&c->to);
    *c = (copier){0};
}
