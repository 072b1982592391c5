#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/interrupt.h"

enum { WRITEBACK_BYTES = 1 << 21 };

static bool check(tw_sink *sink, bool succeeded) {
    if (!succeeded && !sink->error)
        sink->error = errno ? errno : EIO;
    return !sink->error;
}

tw_sink tw_open_sink(const char *path, bool gzipped) {
    tw_sink sink = {.path = path};
    if (!check(&sink, tw_open_destination(path, &sink.destination)))
        return sink;
    const int copy = fcntl(sink.destination.descriptor, F_DUPFD_CLOEXEC, 0); /* for gzclose */
    sink.file = gzdopen(copy, gzipped ? "wb" : "wbT");
    if (!check(&sink, sink.file))
        close(copy);
    return sink;
}

/* Starting the writeback early overlaps it with formatting, and leaves little for the fsync. */
static void advance(tw_sink *sink, size_t written, bool succeeded) {
    if (!check(sink, succeeded) || (sink->unflushed += written) < WRITEBACK_BYTES)
        return;
    sink->unflushed = 0;
    if (sink->destination.path)
        sync_file_range(sink->destination.descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (tw_poll() != TW_OK)
        sink->error = ECANCELED;
}

void tw_put_bytes(tw_sink *sink, const void *bytes, size_t count) {
    for (size_t done = 0, piece; done < count && !sink->error; done += piece) {
        piece = count - done < WRITEBACK_BYTES ? count - done : WRITEBACK_BYTES;
        advance(sink, piece, gzfwrite((const char *)bytes + done, 1, piece, sink->file) == piece);
    }
}

void tw_put_text(tw_sink *sink, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int written = sink->error ? 0 : gzvprintf(sink->file, format, arguments);
    advance(sink, (size_t)written, written > 0);
    va_end(arguments);
}

static tw_status write_failure(const char *path, int error) {
    if (error == ECANCELED)
        return tw_interrupted();
    struct stat link;
    const bool dangling = error == ENOENT && lstat(path, &link) == 0;
    errno = error;
    return dangling ? TW_FAIL(TW_ERROR_IO, "cannot write %s: it is a dangling link", path)
                    : tw_system_failure("write", path);
}

tw_status tw_close_sink(tw_sink *sink, tw_status status) {
    if (sink->file)
        check(sink, gzclose(sink->file) == Z_OK);
    if (status == TW_OK && !sink->error)
        check(sink, tw_commit_destination(&sink->destination));
    tw_close_destination(&sink->destination);
    return status == TW_OK && sink->error ? write_failure(sink->path, sink->error) : status;
}

/* A stream is not opened: a pipe's reader would take the closing for the end of the output. */
tw_status tw_check_destination(const char *path, int *is_stream) {
    TW_REQUIRE(path);
    const bool stream = tw_is_stream(path);
    if (is_stream)
        *is_stream = stream;
    if (stream)
        return TW_OK;
    tw_destination trial;
    const int error = tw_open_destination(path, &trial) ? 0 : errno;
    tw_close_destination(&trial);
    return error ? write_failure(path, error) : TW_OK;
}
