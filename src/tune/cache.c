#include "tune/cache.h"

#include "core/context.h"
#include "tune/cache_file.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One lock serves all caches: calls on cached plans never take it, and a fork can hold it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void hold_across_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

ops_status ops_tuning_cache_create(ops_tuning_cache **cache) {
    REQUIRE(cache);
    *cache = calloc(1, sizeof **cache);
    if (!*cache)
        return FAIL(OPS_OUT_OF_MEMORY, "cannot allocate a tuning cache");
    (*cache)->users = 1;
    table_start(&(*cache)->choices);
    return OPS_OK;
}

static void drop_user(ops_tuning_cache *cache) {
    if (!cache || --cache->users > 0)
        return;
    table_trim(&cache->choices, 0);
    free(cache->setting);
    free(cache->path);
    free(cache);
}

void ops_tuning_cache_destroy(ops_tuning_cache *cache) {
    lock();
    drop_user(cache);
    unlock();
}

size_t ops_tuning_cache_count(const ops_tuning_cache *cache) {
    lock();
    size_t count = cache ? cache->choices.choices : 0;
    unlock();
    return count;
}

/* The program may change its working directory between loading and saving. */
static char *absolute_path(const char *path) {
    char folder[PATH_MAX] = "";
    if (*path != '/' && !getcwd(folder, sizeof folder))
        *folder = '\0';
    size_t size = strlen(folder) + strlen(path) + sizeof "/";
    char *result = malloc(size);
    if (result)
        snprintf(result, size, "%s%s%s", folder, *folder ? "/" : "", path);
    return result;
}

/* A bad file is only logged, but want of memory fails, so that the next context tries again. */
static ops_status open_own_cache(ops_tuning_cache *own, const char *setting) {
    if (!(own->setting = strdup(setting)) || (*setting && !(own->path = absolute_path(setting))))
        return FAIL(OPS_OUT_OF_MEMORY, "cannot allocate the path of the tuning cache");
    ops_status status = own->path && access(own->path, F_OK) == 0
                            ? read_cache_file(own->path, &own->choices, OPS_TUNING_CACHE_BYTES)
                            : OPS_OK;
    own->needs_rewrite = status != OPS_OK;
    if (status != OPS_OK)
        snprintf(own->trouble, sizeof own->trouble, "%s", error_message());
    return status == OPS_OUT_OF_MEMORY ? status : OPS_OK;
}

/* The process's own cache is made anew only if OPS_TUNE_CACHE has changed. */
static ops_status find_own_cache(ops_tuning_cache **found) {
    static ops_tuning_cache *own;
    const char *setting = secure_getenv("OPS_TUNE_CACHE");
    setting = setting ? setting : "";
    if (!own || strcmp(own->setting, setting) != 0) {
        ops_tuning_cache *made;
        TRY(ops_tuning_cache_create(&made));
        ops_status status = open_own_cache(made, setting);
        drop_user(status == OPS_OK ? own : made);
        TRY(status);
        own = made;
    }
    *found = own;
    return OPS_OK;
}

ops_status use_tuning_cache(ops_tuning_cache *given, ops_tuning_cache **cache) {
    lock();
    ops_status status = given ? OPS_OK : find_own_cache(&given);
    if (status == OPS_OK) {
        given->users++;
        *cache = given;
    }
    unlock();
    return status;
}

bool recall_choice(ops_tuning_cache *cache, const char *key,
                   char configuration[OPS_SOLVER_NAME_SIZE]) {
    lock();
    const table_line *line = table_find(&cache->choices, key);
    if (line) {
        const char *name = line->text + line->key_length + strlen(CHOICE_ARROW);
        snprintf(configuration, OPS_SOLVER_NAME_SIZE, "%.*s", (int)strcspn(name, " "), name);
    }
    unlock();
    return line != NULL;
}

ops_status remember_choice(ops_tuning_cache *cache, const char *line) {
    lock();
    if (table_find(&cache->choices, line))
        cache->needs_rewrite = true;
    ops_status status = table_put(&cache->choices, line, true);
    table_trim(&cache->choices, OPS_TUNING_CACHE_BYTES);
    unlock();
    return status;
}

static ops_status adopt_choices(ops_tuning_cache *cache, const table *loaded) {
    ops_status status = OPS_OK;
    lock();
    for (const table_line *line = TAILQ_FIRST(&loaded->lines); line && status == OPS_OK;
         line = TAILQ_NEXT(line, order))
        if (line->key_length)
            status = table_put(&cache->choices, line->text, false);
    table_trim(&cache->choices, OPS_TUNING_CACHE_BYTES);
    cache->revision++;
    unlock();
    return status;
}

ops_status ops_tuning_cache_load(ops_tuning_cache *cache, const char *path) {
    REQUIRE(cache);
    REQUIRE(path);
    table loaded;
    table_start(&loaded);
    ops_status reading = read_cache_file(path, &loaded, OPS_TUNING_CACHE_BYTES);
    ops_status adopting = adopt_choices(cache, &loaded);
    table_trim(&loaded, 0);
    return blame(path, adopting != OPS_OK ? adopting : reading);
}

static ops_status merge_into(void *state, table *file) {
    const ops_tuning_cache *cache = state;
    ops_status status = OPS_OK;
    lock();
    for (const table_line *line = TAILQ_FIRST(&cache->choices.lines); line && status == OPS_OK;
         line = TAILQ_NEXT(line, order))
        if (line->key_length && (line->measured_here || !table_find(file, line->text)))
            status = table_put(file, line->text, false);
    unlock();
    return status;
}

ops_status ops_tuning_cache_save(ops_tuning_cache *cache, const char *path) {
    REQUIRE(cache);
    REQUIRE(path);
    return blame(path, update_cache_file(path, merge_into, cache));
}

/* Rewriting the file for each choice would take time as the square of their number. */
ops_status save_choice(ops_tuning_cache *cache, const char *line) {
    if (!cache->path)
        return OPS_OK;
    bool appended = false;
    ops_status status = OPS_OK;
    if (!atomic_exchange(&cache->needs_rewrite, false))
        status = blame(cache->path, append_to_cache_file(cache->path, line, &appended));
    if (status == OPS_OK && !appended)
        status = ops_tuning_cache_save(cache, cache->path);
    if (status != OPS_OK)
        cache->needs_rewrite = true;
    return status;
}
