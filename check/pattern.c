#include "check/pattern.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t choose(chooser *c, int64_t possible, bool favour_small) {
    if (!c->seed) {
        c->possible[c->made] = possible;
        return c->taken[c->made++];
    }
    if (favour_small && next_random(c->seed) % 2)
        possible = choose(c, possible, true) + 1;
    return (int64_t)(next_random(c->seed) % (uint64_t)possible);
}

/* The '|' or '}' that ends the alternative which starts here. */
static const char *end_of_alternative(const char *at) {
    for (int depth = 0; depth || (*at != '|' && *at != '}'); at++)
        depth += (*at == '{') - (*at == '}');
    return at;
}

static void expand(const char *at, const char *end, chooser *c, char *line);

/* Each takes the text after a '{', and returns that after its '}'. */
static const char *expand_alternatives(const char *at, chooser *c, char *line) {
    const char *close = end_of_alternative(at);
    int64_t count = 1;
    for (; *close == '|'; count++)
        close = end_of_alternative(close + 1);
    for (int64_t skipped = choose(c, count, false); skipped > 0; skipped--)
        at = end_of_alternative(at) + 1;
    expand(at, end_of_alternative(at), c, line);
    return close + 1;
}

static const char *expand_group(const char *at, chooser *c, char *line) {
    char *rest;
    int64_t low = strtoll(at, &rest, 10);
    if (strncmp(rest, "..", 2) != 0)
        return expand_alternatives(at, c, line);
    int64_t high = strtoll(rest + 2, &rest, 10);
    int64_t step = *rest == '.' ? strtoll(rest + 2, &rest, 10) : 1;
    c->last_number = low + step * choose(c, (high - low) / step + 1, true);
    append_text(line, OPS_LINE_SIZE, "%" PRId64, c->last_number);
    return rest + 1;
}

static void expand(const char *at, const char *end, chooser *c, char *line) {
    while (at < end) {
        char next = *at++;
        if (next == '{')
            at = expand_group(at, c, line);
        else if (next == '@')
            append_text(line, OPS_LINE_SIZE, "%" PRId64, c->last_number);
        else
            append_text(line, OPS_LINE_SIZE, "%c", next);
    }
}

void expand_pattern(const char *pattern, chooser *c, char line[OPS_LINE_SIZE]) {
    line[0] = '\0';
    c->made = 0;
    expand(pattern, pattern + strlen(pattern), c, line);
}

bool advance_chooser(chooser *c) {
    while (c->made > 0) {
        if (++c->taken[c->made - 1] < c->possible[c->made - 1])
            return true;
        c->taken[--c->made] = 0;
    }
    return false;
}
