#include "tests/scratch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { MAX_PATHS = 128, OPEN_FOLDERS = 16 };

static char folder[] = "/tmp/ops-test-XXXXXX";

static int remove_one(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(void) {
    static char paths[MAX_PATHS][sizeof folder + 16];
    static int count;
    if (count == 0)
        MUST(mkdtemp(folder) && atexit(remove_folder) == 0);
    MUST(count < MAX_PATHS);
    snprintf(paths[count], sizeof paths[count], "%s/%d", folder, count);
    return paths[count++];
}

void write_file(const char *path, const char *text) {
    char parent[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "w");
    MUST(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

const char *file_text(const char *path) {
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    MUST(file || FAILED("cannot read %s", path));
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

int exit_status_of(int child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void collect_log(void *state, const char *line) {
    log_text *log = state;
    size_t used = strlen(log->text);
    snprintf(log->text + used, sizeof log->text - used, "%s\n", line);
}
