/* Buffered output, gzipped or not. The first failure is kept, and later writes do nothing. */
#ifndef TW_IO_SINK_H
#define TW_IO_SINK_H

#include <zlib.h>

#include "base/status.h"
#include "io/destination.h"

typedef struct {
    const char *path;
    tw_destination destination;
    gzFile file;
    size_t unflushed; /* bytes since the disk was last asked to start writing */
    int error;        /* an errno */
} tw_sink;

tw_sink tw_open_sink(const char *path, bool gzipped);
void tw_put_bytes(tw_sink *sink, const void *bytes, size_t count);

/* Not for floats, whose spelling would follow the locale: see decimal.h. */
void tw_put_text(tw_sink *sink, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Commits the file if `status` is TW_OK and nothing failed, and otherwise discards it. */
tw_status tw_close_sink(tw_sink *sink, tw_status status);

#endif
