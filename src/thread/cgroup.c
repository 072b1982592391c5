/* Version 2 keeps "QUOTA PERIOD" in cpu.max, with "max" for none. Version 1 keeps the two in
 * cpu.cfs_quota_us, with -1 for none, and cpu.cfs_period_us, under the cpu controller's mount. */
#include "thread/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "tilewise.h"

/* The number at `position` on a file's first line, or 0. */
static int64_t number_in(const char *root, const char *group, const char *name, int position) {
    char path[PATH_MAX], line[64];
    FILE *file = snprintf(path, sizeof path, "%s%s/%s", root, group, name) < (int)sizeof path
                     ? fopen(path, "re")
                     : NULL;
    if (!file)
        return 0;
    int64_t number = 0;
    char *cursor = fgets(line, sizeof line, file);
    for (int i = 0; cursor && i <= position; i++)
        number = strtoll(cursor, &cursor, 10);
    fclose(file);
    return number;
}

static int64_t processors(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? tw_ceil_div(quota, period) : TW_MAX_THREADS;
}

/* Consumes `group`, a path such as "/a/b", on its way up to the root. */
static int64_t tightest_above(const char *root, char *group) {
    char version_1[PATH_MAX];
    snprintf(version_1, sizeof version_1, "%s/cpu", root);
    int64_t most = TW_MAX_THREADS;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        *cut = '\0';
        most = tw_min(most, processors(number_in(root, group, "cpu.max", 0),
                                       number_in(root, group, "cpu.max", 1)));
        most = tw_min(most, processors(number_in(version_1, group, "cpu.cfs_quota_us", 0),
                                       number_in(version_1, group, "cpu.cfs_period_us", 0)));
    }
    return most;
}

int tw_cgroup_processors(const char *membership, const char *root) {
    int64_t most = TW_MAX_THREADS;
    FILE *file = fopen(membership, "re");
    if (!file)
        return (int)most;
    char line[PATH_MAX]; /* "ID:CONTROLLERS:GROUP" */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = strchr(line, '/');
        if (group && (strstr(line, "::") || strstr(line, "cpu:") || strstr(line, ":cpu,")))
            most = tw_min(most, tightest_above(root, group));
    }
    fclose(file);
    return (int)most;
}
