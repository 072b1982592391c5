/* A file being written. It is built under another name beside its destination, and takes that name
 * only when it is whole and on the disk. The first failure is kept, and later writes do nothing. */
#ifndef TW_IO_SINK_H
#define TW_IO_SINK_H

#include <locale.h>
#include <stdbool.h>
#include <zlib.h>

#include "base/status.h"

typedef struct {
    const char *path;
    char *destination, *draft;
    int descriptor;
    gzFile file;
    locale_t c_locale, callers_locale;
    int error; /* an errno */
} tw_sink;

/* Until the sink is closed, the calling thread is in the C locale. */
tw_sink tw_open_sink(const char *path, bool gzipped);
void tw_put_bytes(tw_sink *sink, const void *bytes, size_t count);
void tw_put_text(tw_sink *sink, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Publishes the file if `status` is TW_OK and nothing failed, and else discards it. */
tw_status tw_close_sink(tw_sink *sink, tw_status status);

#endif
