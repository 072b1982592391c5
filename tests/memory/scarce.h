/* Memory that runs out, and interrupts. A story is a series of public calls. It is told once for
 * each allocation in it, and for some polls, with that one failing, and must come out the same
 * every time. The sanitized build finds what a failure leaks. */
#ifndef TW_TESTS_SCARCE_H
#define TW_TESTS_SCARCE_H

#include "support.h"

/* With a stride above 1, only every so many allocations fail. */
void tell_with_each_failure(void (*story)(void), int stride);

/* The call succeeds, or reports its failure and then succeeds when it is made again. */
#define RETRIED(call)                                                                              \
    do {                                                                                           \
        let_allocations_fail();                                                                    \
        if (ran_short(call, #call))                                                                \
            OK(call);                                                                              \
    } while (0)
void let_allocations_fail(void);
bool ran_short(tw_status status, const char *call);

/* Part of how the story comes out. */
void outcome(const void *bytes, size_t count);

#endif
