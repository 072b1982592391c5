/* A container's CPU quota. Threads beyond the quota are throttled by the scheduler. */
#ifndef TW_THREAD_CGROUP_H
#define TW_THREAD_CGROUP_H

/* The tightest quota, rounded up to whole processors, of the groups that the file `membership`
 * lists and of their ancestors under `root`; TW_MAX_THREADS where there is none. */
int tw_cgroup_processors(const char *membership, const char *root);

#endif
