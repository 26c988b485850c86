#include "harness/lines.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef enum line_result { LINE_READ, LINE_NONE, LINE_BAD } line_result;

static line_result read_line(FILE *file, char *line) {
    size_t length = 0;
    int c;
    while ((c = getc(file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0' || length == LONGEST_LINE - 1) {
            set_failure(c ? "the line is longer than 64 KiB"
                          : "the file is binary or UTF-16; save it as UTF-8 text");
            return LINE_BAD;
        }
        line[length++] = (char)c;
    }
    line[length] = '\0';
    if (c == '\r' && (c = getc(file)) != '\n')
        ungetc(c, file);
    if (ferror(file)) {
        set_failure("%s", strerror(errno));
        return LINE_BAD;
    }
    return length == 0 && feof(file) ? LINE_NONE : LINE_READ;
}

/* A log that was taken from a terminal has colour codes, such as ESC [ 1;32 m. */
static void drop_colours(char *line) {
    char *out = line;
    for (const char *at = line; *at;) {
        size_t code = strncmp(at, "\033[", 2) != 0 ? 0 : 2 + strspn(at + 2, "0123456789;");
        if (code && at[code] == 'm')
            at += code + 1;
        else
            *out++ = *at++;
    }
    *out = '\0';
}

bool read_lines(const char *path, line_visitor visit, void *state) {
    FILE *file = strcmp(path, "-") != 0 ? fopen(path, "r") : stdin;
    if (!file)
        return FAILED("%s: %s", path, strerror(errno));
    char line[LONGEST_LINE], place[PATH_MAX + 32];
    bool fine = true;
    for (long number = 1; fine; number++) {
        snprintf(place, sizeof place, "%s:%ld", path, number);
        line_result result = read_line(file, line);
        if (result == LINE_NONE)
            break;
        if (result == LINE_READ)
            drop_colours(line);
        fine = result == LINE_READ &&
               visit(state, strncmp(line, "\xEF\xBB\xBF", 3) != 0 ? line : line + 3, place);
    }
    if (file != stdin)
        fclose(file);
    return fine || FAILED("%s: %s", place, failure());
}
