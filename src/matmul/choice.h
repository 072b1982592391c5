/* One way to cut a product.
 *
 * The dense operand's columns are taken in serial *passes*, and a pass in `n_split` *slices*. A is
 * dealt into `parts`, and a tile multiplies one part by one slice. Parts are ranges of whole rows,
 * or else they *straddle*: A's columns are cut into `k_split` ranges, each range is dealt in equal
 * runs of blocks, and a row that lies in several parts is added up in a second stage. Or the
 * partitioner deals *strips*: block rows, or block columns, of which the heavy ones are split.
 *
 * A tile takes its slice a *panel* at a time, its rows a *block* at a time, and the columns that
 * its part names a *band* at a time:
 *
 *     for each panel, for each block, for each band:
 *         pack the band's rows of B, unless they are packed already, or read where they lie
 *         sweep the block's entries in the band, adding to the block's sums
 *
 * The band of B is sized for one cache level and the sums for the next, as in a dense product. */
#ifndef TW_MATMUL_CHOICE_H
#define TW_MATMUL_CHOICE_H

#include "base/sizes.h"
#include "kernel/kernel.h"

/* Rows are numbered within a block, in 16 bits. */
enum { TW_MOST_BLOCK_ROWS = TW_NO_ROW - 15 };

/* A schedule lists every task of every pass. */
enum { TW_MOST_PASSES = 1024, TW_MOST_TASKS = 1 << 21 };

/* Bands and blocks begin on multiples of this, where they are long enough: transposed operands are
 * then moved in whole cache lines, and no square block of A is cut. */
enum { TW_GRAIN = 16 };

typedef struct {
    const tw_kernel *kernel;
    bool packed, prefetch;
    bool sorted;      /* whether a sweep's rows go by length, or keep their own order */
    bool straddle;    /* always, if k_split > 1 or with strips */
    bool reordered;   /* whether light rows and columns are dealt last, or rows go by locality */
    tw_strips strips; /* 0: none */
    int64_t passes, n_split, k_split, parts;
    int64_t bands, block_rows; /* of each part */
    /* In columns. Slices are whole grains, and panels whole strips, but for the last. */
    int64_t grain, strip, panel;
} tw_choice;

/* Into how many ranges a row is cut, for estimates: column strips are like one for each part. */
static inline int64_t tw_ranges_of(const tw_choice *choice) {
    return choice->strips == TW_COLUMN_STRIPS ? choice->parts : choice->k_split;
}

static inline int64_t tw_element_bytes(const tw_choice *choice) {
    return tw_real_bytes(choice->kernel->set);
}

static inline int64_t tw_grain_for(int64_t total, int64_t pieces) {
    return total / pieces >= 4 * (int64_t)TW_GRAIN ? TW_GRAIN : 1;
}

static inline int64_t tw_band_begin(int64_t used, int64_t bands, int64_t band) {
    return band == 0       ? 0
           : band == bands ? used
                           : tw_cut(used, tw_grain_for(used, bands), bands, band);
}

static inline int64_t tw_widest_band(int64_t used, int64_t bands) {
    int64_t grain = tw_grain_for(used, bands);
    return tw_min(used, grain * tw_ceil_div(tw_ceil_div(used, grain), bands));
}

/* Scratch holds a packed band, strip after strip, and then a block's sums. */
static inline int64_t tw_packed_strip_bytes(const tw_choice *choice, int64_t band_rows) {
    return tw_round_up((band_rows + 1) * choice->strip * tw_element_bytes(choice) +
                           (choice->strip == 1 ? TW_WINDOW_BYTES : TW_SLACK),
                       TW_CACHE_LINE);
}

static inline int64_t tw_packed_bytes(const tw_choice *choice, int64_t band_rows) {
    return choice->packed ? choice->panel / choice->strip * tw_packed_strip_bytes(choice, band_rows)
                          : 0;
}

static inline int64_t tw_scratch_bytes(const tw_choice *choice, int64_t band_rows) {
    return tw_round_up(tw_packed_bytes(choice, band_rows) +
                           choice->block_rows * choice->panel * tw_element_bytes(choice) + TW_SLACK,
                       TW_CACHE_LINE);
}

/* How far an index moves from one packed row to the next. */
static inline int64_t tw_index_step(const tw_choice *choice) {
    return choice->kernel->family == TW_DIRECT
               ? 1
               : choice->strip * tw_element_bytes(choice) / choice->kernel->index_unit;
}

/* The row of zeros after a band needs an index too. */
static inline int64_t tw_most_band_rows(const tw_choice *choice) {
    return choice->kernel->family == TW_DIRECT ? INT32_MAX : UINT16_MAX / tw_index_step(choice);
}

#endif
