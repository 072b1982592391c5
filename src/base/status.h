/* The one error path: record a message, return the status, and let TW_TRY pass it up. */
#ifndef TW_BASE_STATUS_H
#define TW_BASE_STATUS_H

#include <inttypes.h>
#include <stdbool.h>

#include "tilewise.h"

enum { TW_MESSAGE_BYTES = 1024 };

/* Sets this thread's message. The arguments may quote tw_last_error(); errno is kept. */
void tw_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* A macro, so that compilers and analysers see which status comes back. */
#define TW_FAIL(status, ...) (tw_set_error(__VA_ARGS__), (tw_status)(status))

/* Of a system call that was to "read" or "write" a file, by errno. */
tw_status tw_system_failure(const char *verb, const char *path);

/* Of a function that returned NULL, and may have been interrupted as well as short of memory. */
bool tw_was_interrupted(void);
static inline tw_status tw_null_status(void) {
    return tw_was_interrupted() ? TW_ERROR_INTERRUPTED : TW_ERROR_MEMORY;
}

#define TW_TRY(call)                                                                               \
    do {                                                                                           \
        tw_status tried = (call);                                                                  \
        if (tried != TW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

#define TW_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return TW_FAIL(TW_ERROR_VALUE, #pointer " is NULL");                                   \
    } while (0)

/* Copies a caller's struct that begins with `size` over the defaults in `options`, so that a
 * program compiled against an older, shorter struct keeps working. `given` may be NULL. */
tw_status tw_take_options(void *options, const void *given, const char *name);

#endif
