/* Choosing solvers by measurement, and keeping the choices.
 *
 * By default a cost model chooses and nothing is timed. Tuning times the model's best few
 * candidates on private buffers; the caller's tensors are neither read nor written. */
#ifndef OPS_TUNING_H
#define OPS_TUNING_H

#include <ops/call.h>

/* The most memory that a tuning cache takes. Beyond it, the oldest choices are dropped. */
#define OPS_TUNING_CACHE_BYTES (8 << 20)

/* The functions on caches may be called from any threads at once. The message of a failure is
 * ops_last_error(NULL). */
OPS_API ops_status ops_tuning_cache_create(ops_tuning_cache **cache);

/* Contexts that use the cache keep it alive. */
OPS_API void ops_tuning_cache_destroy(ops_tuning_cache *cache);

/* Adds a file's choices, which then apply to all contexts that use the cache.
 * Errors  OPS_IO_ERROR if the file cannot be read; OPS_UNSUPPORTED if its version is newer;
 *         OPS_INVALID_ARGUMENT if it is no tuning cache, or has a damaged line, in which case its
 *         sound lines are still added. */
OPS_API ops_status ops_tuning_cache_load(ops_tuning_cache *cache, const char *path);

/* Merges the choices into a file, which is replaced atomically, or created. A choice in the file
 * gives way only to one that was measured in this process. With any error, which is as for loading,
 * the file stays as it was. */
OPS_API ops_status ops_tuning_cache_save(ops_tuning_cache *cache, const char *path);

/* How many choices the cache holds. */
OPS_API size_t ops_tuning_cache_count(const ops_tuning_cache *cache);

/* The cache that a context uses, for as long as the context lives. */
OPS_API ops_tuning_cache *ops_context_tuning_cache(const ops_context *context);

typedef struct ops_tuning {
    uint32_t size;
    int32_t candidates;                       /* that were timed; 0 if the call has nothing to do */
    double seconds, model_seconds;            /* measured, for one call */
    char configuration[OPS_SOLVER_NAME_SIZE]; /* the choice */
    char model_configuration[OPS_SOLVER_NAME_SIZE]; /* the cost model's pick */
} ops_tuning;

static inline ops_tuning ops_tuning_defaults(void) {
    static ops_tuning zeros;
    ops_tuning tuning = zeros;
    tuning.size = sizeof tuning;
    return tuning;
}

/* Tunes a call now, whether or not tuning is on or the call was tuned before, and puts the choice
 * into the context's tuning cache. With `as_packed`, plain weights count as if they were packed,
 * and a later ops_pack() stores the format that won. Data pointers may be null, and then count as
 * aligned. `result` may be null.
 * Errors  those of the call; OPS_UNSUPPORTED during graph capture, or if the call is too slow for
 *         the time budget or too large to copy; OPS_OUT_OF_MEMORY. */
OPS_API ops_status ops_tune(ops_context *context, const void *args, int as_packed,
                            ops_tuning *result);

#endif
