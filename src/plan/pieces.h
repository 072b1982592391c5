/* A stage of equal, independent pieces, such as the matrices of a stack: its tasks take even
 * shares, and steal a grain at a time. */
#ifndef TW_PLAN_PIECES_H
#define TW_PLAN_PIECES_H

#include "plan/schedule.h"

typedef struct {
    int64_t items, width;               /* a piece is `width` items, but for the last */
    int64_t exchange_bytes, held_bytes; /* for each item */
    tw_cycles cycles;                   /* for each piece */
    int64_t scratch_bytes;
} tw_pieces;

/* The schedule's only stage. Gives the number of pieces in a grain. */
tw_status tw_add_pieces(tw_schedule *schedule, const char *name, tw_pieces pieces, int64_t *grain);

typedef struct {
    int64_t unit, first, end;
} tw_grain;
#define TW_NO_GRAIN ((tw_grain){-1, 0, 0})

/* Moves on to a task's next grain of the call's `count` pieces. False if there is none. */
static inline bool tw_next_grain(const tw_tile *tile, int64_t task, int64_t count, int64_t size,
                                 tw_grain *grain) {
    const int64_t first = tw_share(count, tile->schedule->tasks.count, task);
    const int64_t end = tw_share(count, tile->schedule->tasks.count, task + 1);
    grain->unit = tw_next_unit(tile, grain->unit);
    grain->first = first + grain->unit * size;
    grain->end = tw_min(grain->first + size, end);
    return grain->first < end;
}

#endif
