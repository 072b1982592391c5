/* A container's processor quota. More threads than the quota pays for are throttled in turn. */
#ifndef TW_BASE_CGROUP_H
#define TW_BASE_CGROUP_H

/* The tightest quota, rounded up to whole processors, of the groups that the file `membership`
 * lists and of their ancestors under `root`; TW_MAX_THREADS where there is none. */
int tw_cgroup_processors(const char *membership, const char *root);

#endif
