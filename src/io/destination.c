#include "io/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* N if the path's links lead through /proc/self/fd/N, or else -1. Opening such a path would start
 * again at the file's beginning, whereas the descriptor has a position and may be appending. */
static int descriptor_named(const char *path, const struct stat *file) {
    enum { MAX_LINKS = 40 };
    char name[2 * PATH_MAX], link[PATH_MAX];
    snprintf(name, PATH_MAX, "%s", path);
    ssize_t length;
    for (int i = 0; i < MAX_LINKS && (length = readlink(name, link, sizeof link)) > 0; i++) {
        char *base = name + folder_length(name);
        const int number = atoi(base);
        struct statfs system;
        struct stat held;
        memcpy(base, ".", 2);
        if (statfs(name, &system) == 0 && system.f_type == PROC_SUPER_MAGIC &&
            fstat(number, &held) == 0 && held.st_dev == file->st_dev && held.st_ino == file->st_ino)
            return number;
        snprintf(*link == '/' ? name : base, PATH_MAX, "%.*s", (int)length, link);
    }
    return -1;
}

bool tw_is_stream(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && !S_ISDIR(file.st_mode) &&
           (!S_ISREG(file.st_mode) || descriptor_named(path, &file) >= 0);
}

/* Links the open temporary file under a fresh name, or creates one if none is open. */
static bool name_temporary(tw_destination *to) {
    static atomic_uint serial;
    char link[40], *name;
    snprintf(link, sizeof link, "/proc/self/fd/%d", to->descriptor);
    for (const bool is_open = to->descriptor >= 0; !to->temporary;) {
        if (asprintf(&name, "%.*s.tilewise-%d-%u.tmp", folder_length(to->path), to->path,
                     (int)getpid(), serial++) < 0)
            return false;
        if (is_open
                ? linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                : (to->descriptor = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0) {
            to->temporary = name;
        } else {
            free(name);
            if (errno != EEXIST)
                return false;
        }
    }
    return true;
}

/* Where the file system allows, the file has no name at first, so an interrupt leaves nothing. */
static bool create_temporary(tw_destination *to) {
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(to->path), to->path);
    if (access("/proc/self/fd", F_OK) == 0)
        to->descriptor = open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
    return to->descriptor >= 0 || name_temporary(to);
}

/* Gives the temporary file the old one's owner and mode. False if it would still differ: in those,
 * in its hard links, or in its access list and other extended attributes. */
static bool can_stand_in(const tw_destination *to, const struct stat *old) {
    return fchmod(to->descriptor, old->st_mode & 0777) == 0 && old->st_nlink == 1 &&
           getxattr(to->path, "system.posix_acl_access", NULL, 0) <= 0 &&
           listxattr(to->path, NULL, 0) == flistxattr(to->descriptor, NULL, 0) &&
           fchown(to->descriptor, old->st_uid, old->st_gid) == 0;
}

static bool stage_replacement(tw_destination *to, const struct stat *old) {
    if (create_temporary(to)) {
        to->in_place = !can_stand_in(to, old);
        return true;
    }
    /* A writable file in a folder that is not. */
    FILE *elsewhere = errno == EACCES || errno == EPERM || errno == EROFS ? tmpfile() : NULL;
    if (!elsewhere)
        return false;
    to->in_place = true;
    to->descriptor = fcntl(fileno(elsewhere), F_DUPFD_CLOEXEC, 0);
    fclose(elsewhere);
    return to->descriptor >= 0;
}

bool tw_open_destination(const char *path, tw_destination *to) {
    *to = (tw_destination){.descriptor = -1};
    struct stat old;
    if (stat(path, &old) != 0) {
        /* Like cp, refuse a dangling link. */
        if (errno != ENOENT || !*path || lstat(path, &old) == 0)
            return false;
        return (to->path = strdup(path)) && create_temporary(to);
    }
    const int named = descriptor_named(path, &old);
    if (named >= 0)
        return (to->descriptor = fcntl(named, F_DUPFD_CLOEXEC, 0)) >= 0;
    if (!S_ISREG(old.st_mode))
        return (to->descriptor = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC)) >= 0;
    return eaccess(path, W_OK) == 0 && (to->path = realpath(path, NULL)) &&
           stage_replacement(to, &old);
}

/* Space is reserved before the first byte changes, so a full disk leaves the old contents. */
static bool copy_over(int from, int to) {
    const off_t size = lseek(from, 0, SEEK_END), old_size = lseek(to, 0, SEEK_END);
    const int error = size > 0 ? posix_fallocate(to, 0, size) : 0;
    if (error) {
        errno = ftruncate(to, old_size) == 0 ? error : errno;
        return false;
    }
    if (lseek(to, 0, SEEK_SET) != 0)
        return false;
    for (off_t done = 0; done < size;)
        if (sendfile(to, from, &done, (size_t)(size - done)) <= 0)
            return false;
    return ftruncate(to, size) == 0 && fsync(to) == 0;
}

/* Signals wait until the copy is complete. Where posix_fallocate is emulated it reads the file. */
static bool overwrite(const tw_destination *to) {
    const int file = open(to->path, (eaccess(to->path, R_OK) ? O_WRONLY : O_RDWR) | O_CLOEXEC);
    if (file < 0)
        return false;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const bool copied = copy_over(to->descriptor, file);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return close(file) == 0 && copied;
}

bool tw_commit_destination(tw_destination *to) {
    if (!to->path)
        return true;
    if (to->in_place)
        return overwrite(to);
    if (fsync(to->descriptor) != 0 || !name_temporary(to))
        return false;
    if (rename(to->temporary, to->path) != 0)
        return errno == EBUSY && overwrite(to); /* the file is a mount point */
    free(to->temporary);
    to->temporary = NULL;
    return true;
}

void tw_close_destination(tw_destination *to) {
    if (to->temporary)
        unlink(to->temporary);
    if (to->descriptor >= 0)
        close(to->descriptor);
    free(to->temporary);
    free(to->path);
}
