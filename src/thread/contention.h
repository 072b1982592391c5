/* Backing off from a busy machine. An OpenMP team waits for every member, so one thread that has
 * lost its core to another process costs a short call a whole time slice. Each calling thread keeps
 * a balance of the time that its teams have gained and lost, and works alone while it is in debt.
 * No result depends on the size of a team. */
#ifndef TW_THREAD_CONTENTION_H
#define TW_THREAD_CONTENTION_H

#include <stdbool.h>

/* All times are tw_seconds(). */
bool tw_should_work_alone(double now);

/* Whether this thread's teams have lately lost so much that it may soon work alone. */
bool tw_is_contended(void);

/* For each member, as it ends: how long since `start` it has been runnable without a core. */
double tw_time_preempted(double start);

/* For the caller, after a team has run: `lost` is the longest such time of any member. */
void tw_account_team(int team, double start, double now, double lost);

#endif
