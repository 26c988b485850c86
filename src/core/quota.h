#ifndef OPS_CORE_QUOTA_H
#define OPS_CORE_QUOTA_H

#include <stdint.h>

/* How many CPUs' worth of time this process's control groups allow, rounded up, or INT64_MAX.
 * `root` is put before the paths /proc and /sys. */
int64_t cgroup_cpu_quota(const char *root);

#endif
