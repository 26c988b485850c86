/* The tuning cache, which contexts on any threads share. */
#ifndef OPS_TUNE_CACHE_H
#define OPS_TUNE_CACHE_H

#include "tune/table.h"

#include <stdatomic.h>

struct ops_tuning_cache {
    /* Counts the changes after which contexts must plan their calls again. */
    atomic_uint revision;
    int users;
    table choices;
    char *setting;             /* OPS_TUNE_CACHE, in the process's own cache; else null */
    char *path;                /* the file that it names, which gets each new choice; or null */
    atomic_bool needs_rewrite; /* appending would not bring that file up to date */
    char trouble[OPS_MESSAGE_SIZE]; /* why that could not be loaded, or "" */
};

/* Gives a context its share of `given`, or with null of the process's own cache. */
ops_status use_tuning_cache(ops_tuning_cache *given, ops_tuning_cache **cache);

/* Whether the cache has a choice for a key, and which. */
bool recall_choice(ops_tuning_cache *cache, const char *key,
                   char configuration[OPS_SOLVER_NAME_SIZE]);

ops_status remember_choice(ops_tuning_cache *cache, const char *line);

/* Puts a choice that was just remembered into the cache's own file, if it has one. */
ops_status save_choice(ops_tuning_cache *cache, const char *line);

#endif
