#include "bench/foreign.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Prints the caller's format and arguments to the end of a character array. */
#define APPEND_FORMATTED(text, format)                                                             \
    do {                                                                                           \
        va_list values;                                                                            \
        va_start(values, format);                                                                  \
        vsnprintf((text) + strlen(text), sizeof(text) - strlen(text), format, values);             \
        va_end(values);                                                                            \
    } while (0)

void put_word(translation *t, const char *format, ...) {
    size_t used = strlen(t->line);
    snprintf(t->line + used, sizeof t->line - used, " ");
    APPEND_FORMATTED(t->line, format);
}

void put_sizes(translation *t, const char *key, int count, const int64_t *sizes) {
    put_word(t, "%s=", key);
    for (int i = 0; i < count; i++) {
        size_t used = strlen(t->line);
        snprintf(t->line + used, sizeof t->line - used, "%s%" PRId64, i ? "x" : "", sizes[i]);
    }
}

void put_obstacle(translation *t, const char *format, ...) {
    if (!*t->obstacle)
        APPEND_FORMATTED(t->obstacle, format);
}

void put_change(translation *t, const char *format, ...) {
    if (!*t->change)
        APPEND_FORMATTED(t->change, format);
}

void finish_translation(importer *im, const translation *t) {
    im->problems++;
    if (*t->obstacle || !add_case_line(im->cases, t->line, im->place)) {
        im->skipped++;
        fprintf(stderr, "ops-bench: %s: skipped: %s\n", im->place,
                *t->obstacle ? t->obstacle : failure());
    } else if (*t->change) {
        im->changed++;
        fprintf(stderr, "ops-bench: %s: changed: %s\n", im->place, t->change);
    }
}

bool take_number(const char **text, bool is_signed, int64_t *value) {
    if (!isdigit((unsigned char)(*text)[is_signed && **text == '-']))
        return false;
    char *end;
    *value = strtoll(*text, &end, 10);
    *text = end;
    return *value >= -INT32_MAX && *value <= INT32_MAX;
}

/* The length of the blank at `at`, or 0. Commands from web pages have no-break spaces. */
static int blank_length(const char *at) {
    return *at == ' ' || *at == '\t' ? 1 : strncmp(at, "\xC2\xA0", 2) != 0 ? 0 : 2;
}

char *take_word(char **line) {
    char *word = *line;
    while (blank_length(word))
        word += blank_length(word);
    if (!*word || *word == '#')
        return NULL;
    char *end = word;
    for (bool quoted = false; *end && (quoted || !blank_length(end)); end++)
        quoted ^= *end == '"';
    *line = end + blank_length(end);
    *end = '\0';
    return word;
}

bool add_foreign_file(case_list *cases, const char *format, const char *path) {
    static const struct {
        const char *name, *driver;
        bool (*read)(importer *im, const char *path);
    } formats[] = {{"benchdnn:conv", "conv", read_benchdnn},
                   {"benchdnn:pool", "pool", read_benchdnn},
                   {"benchdnn:matmul", "matmul", read_benchdnn},
                   {"onednn-log", NULL, read_onednn_log},
                   {"miopen", NULL, read_miopen}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        if (strcasecmp(format, formats[i].name) != 0)
            continue;
        importer im = {.cases = cases, .driver = formats[i].driver};
        if (!formats[i].read(&im, path))
            return false;
        if (im.skipped || im.changed)
            fprintf(stderr, "ops-bench: %s: of %ld problems, %ld skipped and %ld changed\n", path,
                    im.problems, im.skipped, im.changed);
        return im.problems > 0 || FAILED("%s: it holds no problem in the form %s", path, format);
    }
    return FAILED("--from (%s) must be benchdnn:conv, benchdnn:pool, benchdnn:matmul, onednn-log "
                  "or miopen",
                  format);
}
