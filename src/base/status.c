#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TW_MESSAGE_BYTES];

const char *tw_last_error(void) {
    return message;
}

const char *tw_version(void) {
    return TW_VERSION;
}

/* The MPI library holds a copy of this one. Going through the exported function gives a program
 * that loads both a single message. */
void tw_set_error(const char *format, ...) {
    int cause = errno;
    char formatted[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    memcpy((char *)tw_last_error(), formatted, strlen(formatted) + 1);
    errno = cause;
}

tw_status tw_system_failure(const char *verb, const char *path) {
    return TW_FAIL(errno == ENOMEM ? TW_ERROR_MEMORY : TW_ERROR_IO, "cannot %s %s: %s", verb, path,
                   strerror(errno));
}

tw_status tw_take_options(void *options, const void *given, const char *name) {
    if (!given)
        return TW_OK;
    size_t known = *(const size_t *)options, size = *(const size_t *)given;
    if (size < sizeof size || size > known)
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s: size is %zu where this release knows up to %zu; start from the "
                       "struct's _INIT macro",
                       name, size, known);
    memcpy(options, given, size);
    return TW_OK;
}
