/* Keeping the fastest route, and remembering winners from run to run. */
#include "trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

enum { KEY_SIZE = OPS_LINE_SIZE + 2 * OPS_MESSAGE_SIZE };

/* Processes that share a cache compile side by side, but take turns on the GPU. */
static bool time_alone(const search *s, route *r) {
    FILE *cache = s->peer->cache;
    if (cache)
        flock(fileno(cache), LOCK_EX);
    bool ran = trial_time(s->trial, r);
    if (cache)
        flock(fileno(cache), LOCK_UN);
    return ran;
}

/* Destroys the slower of the two. True if that was the holder. */
static bool challenge(search *s, route *holder, route offered) {
    bool wins = offered.steps[0] && (offered.seconds > 0 || time_alone(s, &offered)) &&
                (!holder->steps[0] || offered.seconds < holder->seconds);
    destroy_route(wins ? holder : &offered);
    if (wins)
        *holder = offered;
    return wins;
}

route fastest_step(search *s, step **steps, int count, int *winner) {
    route best = {0};
    for (int i = 0; i < count; i++)
        if (challenge(s, &best, (route){.steps = {steps[i]}}) && winner)
            *winner = i;
    return best;
}

bool offer_route(search *s, route offered) {
    return challenge(s, &s->best, offered);
}

void offer_step(search *s, step *offered) {
    offer_route(s, (route){.steps = {offered}});
}

/* Holds all that a heuristic's list depends on. A line of the cache is a key, then an index. */
static void write_key(const search *s, const char *label, char key[KEY_SIZE]) {
    char line[OPS_LINE_SIZE] = "";
    ops_format(s->args, line);
    snprintf(key, KEY_SIZE, "%s; %s; best of %d; %s; %s;", s->peer->gpu.name,
             s->peer->session->version, s->peer->candidates, line, label);
}

int recall_winner(const search *s, const char *label) {
    FILE *file = s->peer->cache;
    if (!file)
        return -1;
    char key[KEY_SIZE], line[KEY_SIZE];
    write_key(s, label, key);
    long index = -1;
    rewind(file);
    while (fgets(line, sizeof line, file)) {
        char *found = strstr(line, key), *end;
        if (found) {
            index = strtol(found + strlen(key), &end, 10);
            index = end > found + strlen(key) ? index : -1;
        }
    }
    return index >= 0 && index < MAX_CANDIDATES ? (int)index : -1;
}

void record_winner(const search *s, const char *label, int index) {
    FILE *file = s->peer->cache;
    if (!file)
        return;
    char key[KEY_SIZE];
    write_key(s, label, key);
    fprintf(file, "%s %d\n", key, index);
    fflush(file);
}
