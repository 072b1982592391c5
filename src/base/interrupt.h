/* Cooperative cancellation. A loop that can run for more than a few milliseconds polls, and passes
 * the status up as it would any failure. Never poll under tw_lock: the hook may call the library.
 */
#ifndef TW_BASE_INTERRUPT_H
#define TW_BASE_INTERRUPT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

/* TW_ERROR_INTERRUPTED if this thread's hook asks to stop, or its team has been stopped. It costs a
 * few nanoseconds until the hook is due. */
tw_status tw_poll(void);

/* For loops whose iterations are too cheap to poll in each. */
static inline tw_status tw_poll_at(int64_t iteration) {
    return __builtin_expect((iteration & 0xfff) == 0xfff, 0) ? tw_poll() : TW_OK;
}

/* For a scatter into new memory, where every store may fault a huge page in. */
static inline tw_status tw_poll_scattering(int64_t iteration) {
    return __builtin_expect((iteration & 0x3f) == 0x3f, 0) ? tw_poll() : TW_OK;
}

/* For loops whose iterations vary: this one takes a running count of elements from `begin` to
 * `end`. */
static inline tw_status tw_poll_between(int64_t begin, int64_t end) {
    return __builtin_expect((begin ^ end) >> 16 != 0, 0) ? tw_poll() : TW_OK;
}

/* For threads.c: where this thread keeps its team's stop flag, which is NULL outside a team. The
 * flag stays set once a hook has asked to stop. */
atomic_bool **tw_team_stop_flag(void);

/* Sets the message of an interrupted call. */
tw_status tw_interrupted(void);

#endif
