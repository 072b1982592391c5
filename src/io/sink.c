#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool check(tw_sink *sink, bool succeeded) {
    if (!succeeded && !sink->error)
        sink->error = errno ? errno : EIO;
    return !sink->error;
}

static int folder_length(const tw_sink *sink) {
    const char *slash = strrchr(sink->destination, '/');
    return slash ? (int)(slash + 1 - sink->destination) : 0;
}

/* Gives the open draft a name, or else creates one under it. */
static bool name_draft(tw_sink *sink) {
    static atomic_uint drafts;
    char link[40], *name;
    snprintf(link, sizeof link, "/proc/self/fd/%d", sink->descriptor);
    for (const bool is_open = sink->descriptor >= 0; !sink->draft;) {
        if (asprintf(&name, "%.*s.tilewise-%d-%u.tmp", folder_length(sink), sink->destination,
                     (int)getpid(), drafts++) < 0)
            return false;
        if (is_open ? linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                    : (sink->descriptor =
                           open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0) {
            sink->draft = name;
        } else {
            free(name);
            if (errno != EEXIST)
                return false;
        }
    }
    return true;
}

/* Where the file system allows, a draft has no name until it is whole: an interrupt then leaves
 * nothing. */
static bool create_draft(tw_sink *sink) {
    char *folder;
    if (asprintf(&folder, "%.*s.", folder_length(sink), sink->destination) < 0)
        return false;
    if (access("/proc/self/fd", F_OK) == 0)
        sink->descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    free(folder);
    return sink->descriptor >= 0 || name_draft(sink);
}

/* Replacing a file goes through a link to it, respects its protection, and keeps its mode. */
tw_sink tw_open_sink(const char *path, bool gzipped) {
    tw_sink sink = {.path = path, .descriptor = -1};
    struct stat old;
    bool replacing = stat(path, &old) == 0;
    if (replacing && !S_ISREG(old.st_mode))
        sink.error = S_ISDIR(old.st_mode) ? EISDIR : ENOTSUP;
    sink.destination = replacing ? realpath(path, NULL) : strdup(path);
    if (!check(&sink, sink.destination) || !check(&sink, !replacing || access(path, W_OK) == 0) ||
        !check(&sink, create_draft(&sink)))
        return sink;
    if (replacing)
        fchmod(sink.descriptor, old.st_mode & 0777);
    const int copy = fcntl(sink.descriptor, F_DUPFD_CLOEXEC, 0); /* which gzclose closes */
    sink.file = gzdopen(copy, gzipped ? "wb" : "wbT");
    if (!check(&sink, sink.file))
        close(copy);
    sink.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (check(&sink, sink.c_locale))
        sink.callers_locale = uselocale(sink.c_locale);
    return sink;
}

void tw_put_bytes(tw_sink *sink, const void *bytes, size_t count) {
    if (!sink->error)
        check(sink, gzfwrite(bytes, 1, count, sink->file) == count);
}

void tw_put_text(tw_sink *sink, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!sink->error)
        check(sink, gzvprintf(sink->file, format, arguments) > 0);
    va_end(arguments);
}

tw_status tw_close_sink(tw_sink *sink, tw_status status) {
    if (sink->callers_locale)
        uselocale(sink->callers_locale);
    if (sink->c_locale)
        freelocale(sink->c_locale);
    if (sink->file)
        check(sink, gzclose(sink->file) == Z_OK);
    if (sink->descriptor >= 0) {
        const bool published = status == TW_OK && check(sink, fsync(sink->descriptor) == 0) &&
                               check(sink, name_draft(sink)) &&
                               check(sink, rename(sink->draft, sink->destination) == 0);
        if (!published && sink->draft)
            unlink(sink->draft);
        close(sink->descriptor);
    }
    free(sink->draft);
    free(sink->destination);
    if (status != TW_OK || !sink->error)
        return status;
    errno = sink->error;
    return tw_system_failure("write", sink->path);
}
