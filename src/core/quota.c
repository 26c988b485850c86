#include "core/quota.h"

#include "core/base.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The `index`th word of a file as a number; 0 for a missing file or a word such as "max". */
static int64_t read_number(const char *folder, const char *name, int index) {
    char path[2 * PATH_MAX], word[32] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    for (int i = 0; i <= index; i++)
        if (fscanf(file, "%31s", word) != 1)
            word[0] = '\0';
    fclose(file);
    return strtoll(word, NULL, 10);
}

/* The tightest quota of a group and of those above it. */
static int64_t quota_along(const char *root, const char *controllers, char *group) {
    bool unified = *controllers == '\0';
    int64_t cpus = INT64_MAX;
    for (;;) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        int64_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        int64_t period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
        if (quota > 0 && period > 0)
            cpus = min64(cpus, ceil_div(quota, period));
        char *slash = strrchr(group, '/');
        if (!slash)
            return cpus;
        *slash = '\0';
    }
}

int64_t cgroup_cpu_quota(const char *root) {
    char line[PATH_MAX / 2];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    int64_t cpus = INT64_MAX;
    while (file && fgets(line, sizeof line, file)) { /* "id:controllers:/group" */
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && (!*controllers || strstr(controllers, "cpu")))
            cpus = min64(cpus, quota_along(root, controllers, strsep(&group, "\n")));
    }
    if (file)
        fclose(file);
    return cpus;
}
