#include "bench/tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *cache_path(void) {
    const char *path = getenv("OPS_TUNE_CACHE");
    return path && *path ? path : NULL;
}

static bool open_untuned(arena *a) {
    ops_context_options plain = a->options->context;
    plain.tune = OPS_TUNE_OFF;
    plain.stream = ops_context_stream(a->context);
    bool fine = succeeded(NULL, ops_tuning_cache_create(&plain.tuning_cache)) &&
                succeeded(NULL, ops_context_create(&plain, &a->untuned));
    ops_tuning_cache_destroy(plain.tuning_cache);
    a->peers[a->peer_count++] = (plugin){.name = "untuned"};
    return fine;
}

bool tuning_open(arena *a) {
    const char *path = cache_path();
    if (path && access(path, F_OK) == 0 &&
        ops_tuning_cache_load(ops_context_tuning_cache(a->context), path) != OPS_OK)
        fprintf(stderr, "ops-bench: warning: OPS_TUNE_CACHE: %s\n", ops_last_error(NULL));
    return !a->options->tune || open_untuned(a);
}

void tuning_close(arena *a) {
    if (!a->untuned)
        return;
    ops_context_destroy(a->untuned);
    const char *path = cache_path();
    if (!path)
        fputs("ops-bench: set OPS_TUNE_CACHE=FILE to keep the tuned choices\n", stderr);
    else if (ops_tuning_cache_save(ops_context_tuning_cache(a->context), path) != OPS_OK)
        fprintf(stderr, "ops-bench: warning: nothing was saved: %s\n", ops_last_error(NULL));
}

void tune_workload(const workload *w, const listed_case *listed) {
    const void *args = ops_case_args(w->live.call);
    if (ops_tune(w->context, args, ops_case_wants_packing(w->live.call), NULL) != OPS_OK)
        fprintf(stderr, "ops-bench: warning: %s: not tuned: %s\n", listed->place,
                ops_last_error(w->context));
}
