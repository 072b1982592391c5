/* A target is plain data: alike tiles, each a core with some levels of memory, and the price of
 * moving data between them. It has no padding and no pointers, so that it can be part of a key. */
#ifndef TW_TARGET_TARGET_H
#define TW_TARGET_TARGET_H

#include "kernel/costs.h"

/* What a byte of traffic costs, relative to one that is read and waited for. */
/* clang-format off */
#define TW_EACH_CORE_COST(X)                                                                       \
    TW_KERNEL_COSTS(X)                                                                             \
    X(WRITTEN,       "written",       1.2)                                                         \
    X(SUMMED,        "summed",        2.5)  /* an accumulator that is reloaded and stored */       \
    X(STREAMED,      "streamed",      0.52)                                                        \
    X(READ_IN_PLACE, "read_in_place", 0.22)                                                        \
    X(READ_IN_ORDER, "read_in_order", 0.26) /* from L2, under a dense kernel's many FMAs */        \
    X(RUN_START,     "run_start",     45)   /* bytes lost before a prefetcher takes up a run */    \
    X(USABLE,        "usable",        0.8)  /* of a cache, beside what streams through it */
/* clang-format on */

#define TW_NAME_COST(NAME, key, typical) TW_##NAME,
#define TW_TYPICAL_COST(NAME, key, typical) typical,
enum { TW_EACH_CORE_COST(TW_NAME_COST) TW_CORE_COSTS };

enum { TW_MOST_LEVELS = 4, TW_MOST_FIGURES = 12, TW_TARGET_NAME_BYTES = 64 };

typedef struct {
    int64_t bytes; /* one tile's share */
    double rate;   /* bytes a cycle to that tile */
} tw_level;

/* A worker's cycles for sums of R terms: setup + (R * term + vector) for each vector of outputs. */
typedef struct {
    double setup, term, vector, vector_f16;
} tw_sum_costs;

/* A tile's kernel for square blocks. r block rows, z blocks and w columns take
 * setup + r (row + w row_column) + z (block + w block_column) cycles. */
typedef struct {
    int64_t side;  /* 0 ends the list */
    int64_t dtype; /* a tw_dtype: the operands' */
    double setup, row, row_column, block, block_column;
    double clear;  /* a worker's cycles to start clearing partials; 0: they need none */
    int64_t reach; /* the bytes of B that its offsets can address */
} tw_kernel_figures;

struct tw_target {
    char name[TW_TARGET_NAME_BYTES];
    tw_isa isa;
    int32_t levels;
    tw_features features; /* that kernels may use when the plan runs here */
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
    int64_t bus_tiles;   /* neighbours that can receive the same data for the price of one */
    int64_t slice_bytes; /* without caches: the vector in which a row of B is cut */
    tw_kernel_figures kernels[TW_MOST_FIGURES];
    double core[TW_CORE_COSTS];
};

/* A processor core's figures, but for its name, count and cache sizes. */
tw_target tw_cpu_target(tw_isa isa);

/* Nodes on a network. Under MPI its tiles are ranks. */
tw_target tw_cluster_target(void);

/* This machine, with a tile for each thread that tw_get_num_threads() counts: with typical costs,
 * and with those in the file that TILEWISE_CALIBRATION names, if any. */
tw_status tw_detect_host(tw_target *target);
tw_status tw_host_target(tw_target *target);

/* Enough of this machine to tell whether timings from another hold here. */
typedef struct {
    char text[192];
} tw_machine_name;
tw_status tw_name_host(tw_machine_name *name);

/* A copy of `given`, or the host if that is NULL, limited to the kernels that this CPU runs. */
tw_status tw_take_target(const tw_target *given, tw_target *target);

tw_status tw_read_target(const char *path, tw_target *target);

/* A handle for the caller. */
tw_status tw_give_target(const tw_target *target, tw_target **out);

/* NULL if the target has none for such blocks. */
const tw_kernel_figures *tw_find_figures(const tw_target *target, int64_t side, tw_dtype dtype);

tw_status tw_check_target_type(const tw_target *target, tw_dtype dtype);

/* Plans ask a target for the properties below, never for its kind. */

/* With one level, a tile is a scratchpad that must hold its operands. Otherwise the near levels are
 * caches, and operands stay in the caller's memory. */
static inline bool tw_has_caches(const tw_target *target) {
    return target->levels > 1;
}

/* Whether kernels are priced instruction by instruction, from `core`, or else by `kernels` and the
 * peak rates. */
static inline bool tw_prices_instructions(const tw_target *target) {
    return target->flops_f32 == 0;
}

static inline int64_t tw_tile_bytes(const tw_target *target) {
    return target->level[target->levels - 1].bytes;
}

/* The bytes that no plan may exceed on a tile. */
static inline double tw_memory_limit(const tw_target *target) {
    return tw_has_caches(target) ? INFINITY : (double)tw_tile_bytes(target);
}

/* The memory that blocks are sized for: the second cache, or the scratchpad. */
static inline int64_t tw_blocking_bytes(const tw_target *target) {
    return target->level[tw_has_caches(target)].bytes;
}

/* The columns in which a row of B is cut: a scratchpad's own vectors, or else the kernel's `unit`.
 */
static inline int64_t tw_slice_grain(const tw_target *target, tw_dtype dtype, int64_t unit) {
    return tw_has_caches(target) ? unit : target->slice_bytes / (int64_t)tw_dtype_size(dtype);
}

/* The size of the cache at `level`, counted from 0. Nothing overflows one that does not exist. */
static inline double tw_cache_bytes(const tw_target *target, int level) {
    return level < target->levels - 1 ? (double)target->level[level].bytes : INFINITY;
}

/* Whether the first of so many bytes of results leave the last cache before the rest are done. */
static inline bool tw_outgrows_caches(const tw_target *target, double bytes) {
    return bytes > target->core[TW_USABLE] * tw_cache_bytes(target, 2) * (double)target->tiles;
}

/* Whether a plan's time on this machine says anything about the target. */
static inline bool tw_can_measure(const tw_target *target) {
    return tw_prices_instructions(target) && tw_has_caches(target) &&
           target->tiles <= tw_get_num_threads();
}

/* The nearest level that holds `bytes`, or the last. */
static inline const tw_level *tw_level_for(const tw_target *target, double bytes) {
    const tw_level *level = target->level;
    while (level < &target->level[target->levels - 1] && bytes > (double)level->bytes)
        level++;
    return level;
}

/* The tiles to spread work that divides freely over: each should have a barrier's worth at least.
 */
static inline int64_t tw_tiles_worth(const tw_target *target, double cycles, int64_t pieces) {
    return (int64_t)fmax(1, fmin(cycles / (target->barrier_cycles + 1),
                                 (double)(pieces < target->tiles ? pieces : target->tiles)));
}

/* Whether work stealing pays: it needs shared memory, and a task far longer than a barrier. */
static inline bool tw_is_worth_stealing(const tw_target *target, double cycles) {
    return tw_has_caches(target) && cycles > 16 * target->barrier_cycles;
}

/* For a kernel without figures, on a target that has `flops_f32`. */
static inline double tw_half_peak_cycles(const tw_target *target, tw_dtype dtype, double flops) {
    return 2 * flops / (tw_dtype_size(dtype) == 2 ? target->flops_f16 : target->flops_f32);
}

#endif
