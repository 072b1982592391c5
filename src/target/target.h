/* A target is plain data: alike tiles, each a core with some levels of memory, and the price of
 * moving data between them. It has no padding and no pointers, so that it can be part of a key. */
#ifndef TW_TARGET_TARGET_H
#define TW_TARGET_TARGET_H

#include "target/isa.h"

enum { TW_MOST_LEVELS = 4, TW_TARGET_NAME_BYTES = 64 };

typedef struct {
    int64_t bytes; /* one tile's share */
    double rate;   /* bytes a cycle to that tile */
} tw_level;

struct tw_target {
    char name[TW_TARGET_NAME_BYTES];
    int32_t tiles;
    tw_isa isa;
    double hertz;
    int64_t levels;
    tw_level level[TW_MOST_LEVELS]; /* nearest first; the last is all that a tile may use */
    double exchange_rate;           /* bytes a cycle into a tile, of data that others hold */
    double barrier_cycles;
};

/* This machine, with a tile for each thread that tw_get_num_threads() counts. */
tw_status tw_host_target(tw_target *target);

/* The nearest level that holds `bytes`, or the last. */
static inline const tw_level *tw_level_for(const tw_target *target, double bytes) {
    const tw_level *level = target->level;
    while (level < &target->level[target->levels - 1] && bytes > (double)level->bytes)
        level++;
    return level;
}

#endif
