/* What a running task is given, and how it reports its memory use. A checked run counts those
 * reports, independently of the plan's figures. In an ordinary run each is one test of a pointer.
 */
#ifndef TW_PLAN_TILE_H
#define TW_PLAN_TILE_H

#include <stdatomic.h>

#include "base/interrupt.h"
#include "base/sizes.h"

typedef struct tw_schedule tw_schedule;

typedef struct {
    int tile;
    int64_t held_bytes, exchange_bytes;
    int32_t *writers; /* for each shared byte, the tile that last wrote it */
} tw_audit;

typedef struct {
    const tw_schedule *schedule;
    const void *call; /* the operands, in the operation's own form */
    char *shared;     /* the schedule's `shared_bytes`, which carry results from stage to stage */
    char *scratch;    /* on a page boundary; its contents do not last */
    int64_t taken;    /* of the scratch, by this task */
    tw_audit *audit;  /* NULL unless the run is checked */
    _Atomic int64_t *next_unit; /* NULL: no other thread takes this task's units */
    int64_t round, stage;
} tw_tile;

/* Work stealing. A task of a `divisible` schedule is a list of independent units, which any thread
 * may take. This gives the one to do after `done` (-1 at first); it may be past the last,
 * and is once the call has been interrupted. */
static inline int64_t tw_next_unit(const tw_tile *tile, int64_t done) {
    if (done >= 0 && tw_poll() != TW_OK)
        return INT64_C(1) << 40;
    return tile->next_unit ? atomic_fetch_add_explicit(tile->next_unit, 1, memory_order_relaxed)
                           : done + 1;
}

/* Scratch is handed out in whole cache lines. */
static inline int64_t tw_scratch_size(int64_t bytes) {
    return (bytes + TW_CACHE_LINE - 1) & -TW_CACHE_LINE;
}

static inline char *tw_take_scratch(tw_tile *tile, int64_t bytes) {
    char *memory = tile->scratch + tile->taken;
    tile->taken += tw_scratch_size(bytes);
    return memory;
}

/* A task that lays out `scratch` by itself says how much of it the target's tile would need. */
static inline void tw_note_scratch(tw_tile *tile, int64_t bytes) {
    tile->taken = bytes;
}

/* The task works on data that stays on its tile for the stage. */
static inline void tw_note_held(const tw_tile *tile, int64_t bytes) {
    if (tile->audit)
        tile->audit->held_bytes += bytes;
}

/* The task brings data in from elsewhere. */
static inline void tw_note_exchange(const tw_tile *tile, int64_t bytes) {
    if (tile->audit)
        tile->audit->exchange_bytes += bytes;
}

/* The task writes, or reads, shared bytes. Reading what another tile wrote is exchange. */
static inline void tw_note_written(const tw_tile *tile, const char *at, int64_t bytes) {
    tw_note_held(tile, bytes);
    for (int64_t i = 0; tile->audit && i < bytes; i++)
        tile->audit->writers[at - tile->shared + i] = tile->audit->tile;
}

static inline void tw_note_read(const tw_tile *tile, const char *at, int64_t bytes) {
    tw_note_held(tile, bytes);
    for (int64_t i = 0; tile->audit && i < bytes; i++)
        tw_note_exchange(tile, tile->audit->writers[at - tile->shared + i] != tile->audit->tile);
}

#endif
