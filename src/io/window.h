/* The part of a file's array that a reader keeps: a range of one axis, and all of the others. */
#ifndef TW_IO_WINDOW_H
#define TW_IO_WINDOW_H

#include "base/sizes.h"
#include "io/source.h"

typedef struct {
    int axis;
    int64_t first, count;
} tw_window;

/* The share that the caller asked for, or else everything. `shape` becomes that of what is kept. */
static inline tw_window tw_open_window(const tw_source *source, int rank, int64_t *shape) {
    tw_file_share *share = source->options.share;
    if (!share || !rank)
        return (tw_window){0, 0, rank ? shape[0] : 1};
    const int axis =
        (int)(share->axis < 0 ? tw_max(share->axis + rank, 0) : tw_min(share->axis, rank - 1));
    const int64_t first = tw_share(shape[axis], share->parts, share->part);
    share->length = shape[axis];
    shape[axis] = tw_share(shape[axis], share->parts, share->part + 1) - first;
    return (tw_window){axis, first, shape[axis]};
}

/* Whether a matrix's element is kept. Its coordinates become those in the window. */
static inline bool tw_enter_window(const tw_window *window, int64_t *row, int64_t *column) {
    const int64_t place = *(window->axis ? column : row) -= window->first;
    return place >= 0 && place < window->count;
}

#endif
