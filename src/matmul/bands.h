/* What both products' tasks do with B: they take a part's share of a slice panel by panel and block
 * by block, and pack each band as its sweeps come. */
#ifndef TW_MATMUL_BANDS_H
#define TW_MATMUL_BANDS_H

#include "matmul/draft.h"
#include "matmul/panels.h"

typedef struct {
    tw_tile *tile;
    const tw_matmul_schedule *s;
    const tw_layout *layout;
    const tw_matmul_call *call;
    const tw_part *part;
    int64_t part_number, slice; /* through all the passes */
    bool adding;                /* the stage that the task is in */
    tw_panel panel;
    char *sums;           /* the scratch after the packed band */
    int64_t packed_band;  /* -1: none */
    bool careful;         /* whether the band at hand needs the careful kernel */
    tw_sweep sweep;       /* whose members for B stay from one sweep to the next */
    int64_t columns;      /* of the panels so far */
    int64_t stream_bytes; /* read for this panel */
} tw_progress;

/* Stands before a task's first panel. */
tw_progress tw_begin_task(tw_tile *tile, int64_t task);

/* Calls `take` for each block of each panel that falls to this thread. */
void tw_take_blocks(tw_progress *p, void (*take)(tw_progress *p, const tw_block *block));

/* Makes the sweep at hand one of the block's, and packs its band unless that is done. */
void tw_enter_sweep(tw_progress *p, const tw_band_sweep *at);

/* Tells a checked run what a core holds for this panel: its stream, and scratch for the widest
 * band. */
void tw_note_cached_room(const tw_progress *p, int64_t band);

static inline int64_t tw_partial_bytes(const tw_progress *p) {
    return (int64_t)tw_dtype_size(p->s->key.problem.partials);
}

#endif
