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

/* A worker's cycles for sums of R terms: setup + (R * term + vector) for each vector of outputs. */
typedef struct {
    double setup, term, vector, vector_f16;
} tw_sum_costs;

struct tw_target {
    char name[TW_TARGET_NAME_BYTES];
    tw_isa isa;
    int32_t levels;
    int64_t tiles;
    int64_t workers;      /* that take a tile's cycles in turn */
    int64_t vector_bytes; /* of sums */
    int64_t widest_type;  /* bytes */
    double hertz;
    tw_level level[TW_MOST_LEVELS]; /* nearest first; the last is all that a tile may use */
    double exchange_rate;           /* bytes a cycle into a tile, of data that others hold */
    double barrier_cycles;
    tw_sum_costs sum;
    /* A tile's peak in a cycle, half of which prices kernels that have no figures. 0: the tile is a
     * processor core, and runs this library's kernels. */
    double flops_f32, flops_f16;
};

/* A processor core's figures, but for its name, count and cache sizes. */
tw_target tw_cpu_target(tw_isa isa);

/* This machine, with a tile for each thread that tw_get_num_threads() counts. */
tw_status tw_host_target(tw_target *target);

/* A copy of `given`, or the host if that is NULL. */
tw_status tw_take_target(const tw_target *given, tw_target *target);

tw_status tw_read_target(const char *path, tw_target *target);

tw_status tw_check_target_type(const tw_target *target, tw_dtype dtype);

/* With one level, a tile must hold all that it works on. With more, the near ones are caches. */
static inline bool tw_has_caches(const tw_target *target) {
    return target->levels > 1;
}

static inline int64_t tw_tile_bytes(const tw_target *target) {
    return target->level[target->levels - 1].bytes;
}

/* The nearest level that holds `bytes`, or the last. */
static inline const tw_level *tw_level_for(const tw_target *target, double bytes) {
    const tw_level *level = target->level;
    while (level < &target->level[target->levels - 1] && bytes > (double)level->bytes)
        level++;
    return level;
}

/* For a kernel without figures, on a target that has `flops_f32`. */
static inline double tw_half_peak_cycles(const tw_target *target, tw_dtype dtype, double flops) {
    return 2 * flops / (tw_dtype_size(dtype) == 2 ? target->flops_f16 : target->flops_f32);
}

#endif
