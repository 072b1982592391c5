#include "base/interrupt.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"

typedef struct {
    tw_interrupt_hook hook;
    void *context;
    double period, due;
    atomic_bool *stopped; /* NULL outside a team */
} poll_state;

static _Thread_local poll_state state;

void tw_set_interrupt_hook(tw_interrupt_hook hook, void *context, double seconds) {
    poll_state *s = &state;
    if (hook != s->hook || context != s->context || seconds != s->period)
        *s = (poll_state){hook, context, seconds, 0, s->stopped};
}

/* The time of the last scheduler tick: a load from memory, where the exact clock reads a counter.
 */
static double coarse_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The hook may call the library, as a Python signal handler can. Such a call must not see the
 * suspended one's scratch or team. */
__attribute__((cold, noinline)) static tw_status call_hook(void) {
    const poll_state suspended = state;
    const int cause = errno;
    const tw_scratch scratch = tw_detach_scratch();
    state = (poll_state){0};
    const bool stop = suspended.hook(suspended.context);
    state = suspended;
    tw_attach_scratch(scratch);
    errno = cause;
    if (!stop) {
        state.due = coarse_seconds() + state.period;
        return TW_OK;
    }
    if (state.stopped)
        atomic_store_explicit(state.stopped, true, memory_order_relaxed);
    return tw_interrupted();
}

tw_status tw_poll(void) {
    const poll_state s = state;
    if (s.stopped && atomic_load_explicit(s.stopped, memory_order_relaxed))
        return tw_interrupted();
    return !s.hook || coarse_seconds() < s.due ? TW_OK : call_hook();
}

atomic_bool **tw_team_stop_flag(void) {
    return &state.stopped;
}

static const char message[] = "interrupted";

tw_status tw_interrupted(void) {
    return TW_FAIL(TW_ERROR_INTERRUPTED, message);
}

bool tw_was_interrupted(void) {
    return strcmp(tw_last_error(), message) == 0;
}
