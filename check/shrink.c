/* Shrinking works on the text of the line, so it serves every operator: it drops a key, or lowers a
 * number, and keeps the change if the line still parses and still fails. */
#include "check/shrink.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ATTEMPTS = 400 };
#define MOST_SECONDS 10.0

typedef struct search {
    worker *worker;
    job *job;
    result *result;
    int attempts;
    double seconds;
} search;

static bool has_budget(const search *s) {
    return s->attempts < MOST_ATTEMPTS && s->seconds < MOST_SECONDS;
}

/* Keeps the smaller job if it fails in the same way. */
static bool try_job(search *s, const job *smaller) {
    result r = worker_run(s->worker, smaller);
    s->attempts++;
    s->seconds += r.seconds;
    if (r.outcome != s->result->outcome || r.set != s->result->set ||
        r.is_only_wrong != s->result->is_only_wrong)
        return false;
    *s->job = *smaller;
    *s->result = r;
    return true;
}

static bool try_line(search *s, const char *line) {
    ops_case *parsed;
    if (!has_budget(s) || ops_case_parse(line, &parsed) != OPS_OK)
        return false;
    job smaller = *s->job;
    ops_case_format(parsed, smaller.line);
    ops_case_destroy(parsed);
    return strcmp(smaller.line, s->job->line) != 0 && try_job(s, &smaller);
}

/* Tries the line with `length` bytes at `at` replaced by a number, or by nothing if that is 0. */
static bool try_edit(search *s, size_t at, size_t length, long long number) {
    char line[OPS_LINE_SIZE] = "";
    APPEND(line, "%.*s%.0lld%s", (int)at, s->job->line, number, s->job->line + at + length);
    return try_line(s, line);
}

/* A depthwise convolution's channels and groups can only shrink together. */
static bool try_everywhere(search *s, long long from, long long to) {
    char line[OPS_LINE_SIZE] = "";
    int count = 0;
    for (const char *at = s->job->line; *at;) {
        char *end = NULL;
        bool matches =
            (*at == '=' || *at == 'x') && strtoll(at + 1, &end, 10) == from && *end != '.';
        APPEND(line, "%c%.0lld", *at, matches ? to : 0);
        at = matches ? end : at + 1;
        count += matches;
    }
    return count > 1 && try_line(s, line);
}

static bool lower_number(search *s, size_t at) {
    char *end;
    long long value = strtoll(s->job->line + at, &end, 10);
    size_t length = (size_t)(end - s->job->line) - at;
    if (*end == '.' || value <= 1)
        return false;
    const long long lower[] = {1, value / 2, value - value / 4, value - 1};
    for (int i = 0; i < LENGTH(lower); i++)
        if (lower[i] < value && (i == 0 || lower[i] > lower[i - 1]) &&
            (try_edit(s, at, length, lower[i]) || try_everywhere(s, value, lower[i])))
            return true;
    return false;
}

static bool shrink_once_over(search *s) {
    const char *line = s->job->line;
    bool shrank = false;
    for (size_t at = 1; at < strlen(line); at++)
        while (line[at] == ' ' && try_edit(s, at, 1 + strcspn(line + at + 1, " "), 0))
            shrank = true;
    for (size_t at = 1; at < strlen(line); at++)
        while (isdigit((unsigned char)line[at]) && strchr("=x", line[at - 1]) &&
               lower_number(s, at))
            shrank = true;
    return shrank;
}

void shrink(worker *w, job *j, result *r) {
    search s = {w, j, r, .seconds = r->seconds};
    /* Some faults need the earlier data sets, such as inputs that are kept from the last run. */
    job alone = *j;
    alone.sets = 1U << r->set;
    if (alone.sets != j->sets && has_budget(&s))
        try_job(&s, &alone);
    /* Given values are laid out for their shape. */
    while (!*j->values && shrink_once_over(&s))
        continue;
}
