#include "thread/contention.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

/* In seconds. A call shorter than the kernel's shortest time slice cannot have waited for one. */
static const double SHORTEST_SLICE = 7e-4;
/* The net loss that is tolerated, which covers the hiccups of an idle machine. */
static const double MOST_CREDIT = 0.01;
/* The back-off is this many times the excess loss, up to a limit. A retry costs more than its own
 * loss, as it can leave the caller on the busy core. So while retries keep failing, the back-off
 * grows to a share of the time for which they have. */
static const double BACKOFF_FACTOR = 24, LONGEST_FIRST_BACKOFF = 0.1;
static const double BUSY_SHARE = 0.5, LONGEST_BACKOFF = 1;

static _Thread_local double credit_used, busy_since, alone_until, queued_so_far;

bool tw_should_work_alone(double now) {
    return now < alone_until;
}

bool tw_is_contended(void) {
    return credit_used > MOST_CREDIT / 2;
}

/* The second field of Linux's schedstat is the thread's nanoseconds on a run queue. It is read only
 * after long calls, so the result is an upper bound: it includes any waiting since the last one. */
double tw_time_preempted(double start) {
    const double elapsed = tw_seconds() - start, before = queued_so_far;
    const int file =
        elapsed > SHORTEST_SLICE ? open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    char line[96] = "";
    if (read(file, line, sizeof line - 1) > 0)
        queued_so_far = 1e-9 * (double)strtoll(line + strcspn(line, " "), NULL, 10);
    close(file);
    return fmin(queued_so_far - before, elapsed);
}

/* The gain is taken to be half of the time that was not lost, for each thread besides the caller.
 */
void tw_account_team(int team, double start, double now, double lost) {
    credit_used = fmax(0, credit_used + lost - (team - 1) * (now - start - lost) / 2);
    if (credit_used > MOST_CREDIT) {
        if (start > alone_until + LONGEST_FIRST_BACKOFF)
            busy_since = now;
        alone_until =
            now + fmax(fmin(BACKOFF_FACTOR * (credit_used - MOST_CREDIT), LONGEST_FIRST_BACKOFF),
                       fmin(BUSY_SHARE * (now - busy_since), LONGEST_BACKOFF));
        credit_used = MOST_CREDIT;
    }
}
