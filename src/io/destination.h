/* Where written bytes go, with the semantics of cp. A stream is written directly. A regular file is
 * staged in a temporary one, which replaces it only once it is complete and on the disk. */
#ifndef TW_IO_DESTINATION_H
#define TW_IO_DESTINATION_H

#include <stdbool.h>

typedef struct {
    int descriptor;  /* of the stream or the temporary file; -1: none */
    char *path;      /* of the regular file, with links resolved; NULL for a stream */
    char *temporary; /* the temporary file's name, if it has one */
    bool in_place;   /* a rename would lose something, so the old file is overwritten */
} tw_destination;

/* A pipe, a device, or a name for an open descriptor, such as /dev/stdout. */
bool tw_is_stream(const char *path);

/* These set errno when they return false. Close a destination even if it did not open. */
bool tw_open_destination(const char *path, tw_destination *to);
bool tw_commit_destination(tw_destination *to);
void tw_close_destination(tw_destination *to);

#endif
