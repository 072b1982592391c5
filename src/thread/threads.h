/* Teams of threads. */
#ifndef TW_THREAD_THREADS_H
#define TW_THREAD_THREADS_H

#include "tilewise.h"

/* Fails if TILEWISE_NUM_THREADS is set to something that is no thread count. */
tw_status tw_check_thread_settings(void);

/* Runs `work` on a team of at most `threads`; it may get fewer, as inside a caller's own team.
 * Every thread runs in the caller's floating-point mode. Once a tw_poll in `work` has failed, all
 * the team's polls fail, and so does this call. */
tw_status tw_team_run(int threads, void (*work)(void *context, int thread, int team),
                      void *context);

/* Waits, inside `work`, for the whole team. */
void tw_team_barrier(int team);

/* For a worker, inside `work`: it is not to spin after this team. One that does holds a core, which
 * can leave the caller sharing the other with a busy process. */
void tw_sleep_when_idle(void);

#endif
