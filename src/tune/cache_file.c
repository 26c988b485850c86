#include "tune/cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define HEADING "# libops tuning cache, version "
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    FILE_VERSION = 1,
    MOST_MEBIBYTES = 64, /* saving holds the whole file in memory */
    LOCK_PAUSE_NANOSECONDS = 2000000,
    LOCK_ATTEMPTS = 5000, /* ten seconds: a stopped writer must not stop everybody */
};

static ops_status system_error(void) {
    ops_status status = errno == ENOMEM ? OPS_OUT_OF_MEMORY : OPS_IO_ERROR;
    return FAIL(status, "%s", strerror(errno));
}

static ops_status check_file_size(long long bytes) {
    if (bytes > (long long)MOST_MEBIBYTES << 20)
        return UNSUPPORTED("a tuning cache's file (%lld bytes) must not pass %d MiB; start another",
                           bytes, MOST_MEBIBYTES);
    return OPS_OK;
}

void squeeze_blanks(char *text) {
    const char *blanks = " \t\r\n";
    char *out = text;
    for (const char *at = text + strspn(text, blanks); *at;) {
        size_t gap = strspn(at, blanks);
        if (!gap)
            *out++ = *at++;
        else if (*(at += gap))
            *out++ = ' ';
    }
    *out = '\0';
}

/* False at the end of the file. A line that is too long or holds a zero byte comes back damaged. */
static bool next_line(FILE *file, char line[CHOICE_LINE_SIZE], bool *damaged) {
    size_t length = 0;
    int c;
    *damaged = false;
    while ((c = getc_unlocked(file)) != EOF && c != '\n' && c != '\r') {
        *damaged |= c == '\0' || length == CHOICE_LINE_SIZE - 1;
        if (!*damaged)
            line[length++] = (char)c;
    }
    if (c == '\r' && (c = getc_unlocked(file)) != '\n')
        ungetc(c, file);
    line[length] = '\0';
    size_t mark = strlen(BYTE_ORDER_MARK);
    if (!strncmp(line, BYTE_ORDER_MARK, mark))
        memset(line, ' ', mark);
    squeeze_blanks(line);
    return c != EOF || length > 0 || *damaged;
}

/* The last bracket shows that a line was not cut. */
static bool is_choice(const char *line) {
    const char *comment = strstr(line, " # "), *arrow = strstr(line, CHOICE_ARROW);
    if (!comment || !arrow || arrow < comment)
        return false;
    const char *times = strchr(arrow + strlen(CHOICE_ARROW), ' ');
    return times && times[1] == '(' && strchr(times, ')') == line + strlen(line) - 1;
}

/* The version that a heading gives, or 0 for any other line. */
static long version_of(const char *line) {
    return strncmp(line, HEADING, strlen(HEADING)) ? 0 : strtol(line + strlen(HEADING), NULL, 10);
}

static ops_status read_table(FILE *file, table *t, size_t most_bytes) {
    char line[CHOICE_LINE_SIZE];
    bool damaged, headed = false;
    long first_damaged = 0;
    for (long number = 1; next_line(file, line, &damaged); number++) {
        if (!*line && !damaged)
            continue;
        long version = version_of(line); /* files that were joined have several headings */
        if (version > FILE_VERSION)
            return UNSUPPORTED("its version (%ld) is newer than this library's (%d)", version,
                               FILE_VERSION);
        headed |= version > 0;
        if (!headed)
            return INVALID("a tuning cache is UTF-8 text that starts with \"" HEADING "%d\"",
                           FILE_VERSION);
        if (!damaged && (*line == '#' || is_choice(line)))
            TRY(table_put(t, line, false));
        else if (!first_damaged)
            first_damaged = number;
        table_trim(t, most_bytes);
    }
    if (ferror(file))
        return system_error();
    return first_damaged ? INVALID("line %ld is damaged; delete it", first_damaged) : OPS_OK;
}

/* Opening does not block, since the path might name a pipe. */
static ops_status open_plain_file(const char *path, int flags, FILE **file, struct stat *facts) {
    int descriptor = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
    if (descriptor < 0)
        return system_error();
    ops_status status = fstat(descriptor, facts) ? system_error() : OPS_OK;
    if (status == OPS_OK && !S_ISREG(facts->st_mode))
        status = FAIL(OPS_IO_ERROR, "it is not a regular file");
    if (status == OPS_OK)
        status = check_file_size(facts->st_size);
    if (status == OPS_OK && !(*file = fdopen(descriptor, "r")))
        status = system_error();
    if (status != OPS_OK)
        close(descriptor);
    return status;
}

ops_status read_cache_file(const char *path, table *t, size_t most_bytes) {
    FILE *file;
    struct stat facts;
    TRY(open_plain_file(path, O_RDONLY, &file, &facts));
    ops_status status = read_table(file, t, most_bytes);
    fclose(file);
    return status;
}

/* Closing alone would leave the lock with any child that was forked meanwhile. */
static void unlock_and_close(FILE *file) {
    flock(fileno(file), LOCK_UN);
    fclose(file);
}

/* Writers replace the file, so a lock counts only if the path still names the locked one. */
static ops_status open_locked(const char *path, FILE **file, struct stat *facts) {
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        TRY(open_plain_file(path, O_RDWR | O_CREAT, file, facts));
        struct stat named;
        bool locked = flock(fileno(*file), LOCK_EX | LOCK_NB) == 0;
        if (locked && stat(path, &named) == 0 && named.st_ino == facts->st_ino)
            return OPS_OK;
        ops_status status = locked || errno == EWOULDBLOCK ? OPS_OK : system_error();
        unlock_and_close(*file);
        TRY(status);
        nanosleep(&(struct timespec){0, LOCK_PAUSE_NANOSECONDS}, NULL);
    }
    return FAIL(OPS_IO_ERROR, "another process keeps it locked");
}

static ops_status write_table(int descriptor, const table *t) {
    FILE *file = fdopen(descriptor, "w");
    if (!file) {
        ops_status status = system_error();
        close(descriptor);
        return status;
    }
    const table_line *line = TAILQ_FIRST(&t->lines);
    if (!line || !version_of(line->text))
        fprintf(file, HEADING "%d\n", FILE_VERSION);
    for (; line; line = TAILQ_NEXT(line, order))
        fprintf(file, "%s\n", line->text);
    bool written = fflush(file) == 0 && !ferror(file) && fsync(descriptor) == 0;
    ops_status status = written ? check_file_size(ftell(file)) : system_error();
    return fclose(file) != 0 && status == OPS_OK ? system_error() : status;
}

/* A symbolic link stays one, and the file keeps its permissions. */
static ops_status replace_file(const char *path, mode_t mode, const table *t) {
    char target[PATH_MAX], draft[PATH_MAX + 8];
    if (!realpath(path, target))
        return system_error();
    snprintf(draft, sizeof draft, "%s.XXXXXX", target);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return system_error();
    fchmod(descriptor, mode & ACCESSPERMS);
    ops_status status = write_table(descriptor, t);
    if (status == OPS_OK && rename(draft, target) != 0)
        status = system_error();
    if (status != OPS_OK)
        unlink(draft);
    return status;
}

/* Root could open it all the same. */
static bool is_read_only(mode_t mode) {
    return !(mode & (S_IWUSR | S_IWGRP | S_IWOTH));
}

static bool append_locked(FILE *file, const struct stat *facts, const char *line) {
    char heading[CHOICE_LINE_SIZE], last;
    bool damaged;
    int descriptor = fileno(file);
    off_t end = lseek(descriptor, 0, SEEK_END); /* it may have grown before the lock was won */
    struct iovec parts[] = {{(char *)line, strlen(line)}, {"\n", 1}};
    ssize_t bytes = (ssize_t)strlen(line) + 1;
    rewind(file);
    if (is_read_only(facts->st_mode) || check_file_size(end + bytes) != OPS_OK ||
        !next_line(file, heading, &damaged) || version_of(heading) != FILE_VERSION ||
        pread(descriptor, &last, 1, end - 1) != 1 || last != '\n')
        return false;
    if (pwritev(descriptor, parts, COUNT_OF(parts), end) == bytes)
        return true;
    (void)!ftruncate(descriptor, end);
    return false;
}

ops_status append_to_cache_file(const char *path, const char *line, bool *appended) {
    FILE *file;
    struct stat facts;
    TRY(open_locked(path, &file, &facts));
    *appended = append_locked(file, &facts, line);
    unlock_and_close(file);
    return OPS_OK;
}

static ops_status update_locked(const char *path, FILE *file, mode_t mode, table *t,
                                ops_status (*update)(void *state, table *t), void *state) {
    if (is_read_only(mode))
        return FAIL(OPS_IO_ERROR, "it is read-only");
    TRY(read_table(file, t, SIZE_MAX));
    TRY(update(state, t));
    return replace_file(path, mode, t);
}

ops_status update_cache_file(const char *path, ops_status (*update)(void *state, table *t),
                             void *state) {
    FILE *file;
    struct stat facts;
    TRY(open_locked(path, &file, &facts));
    table t;
    table_start(&t);
    ops_status status = update_locked(path, file, facts.st_mode, &t, update, state);
    table_trim(&t, 0);
    unlock_and_close(file);
    return status;
}
