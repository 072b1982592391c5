/* One way to cut a product.
 *
 * Tiles share out `n_split` *slices* of n times `parts` ranges of A's rows. A tile takes its slice
 * a *panel* at a time, its rows a *block* at a time, and A's used columns a *band* at a time:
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

/* Bands and blocks begin on multiples of this, where they are long enough: transposed operands are
 * then moved in whole cache lines. */
enum { TW_GRAIN = 16 };

typedef struct {
    const tw_kernel *kernel;
    bool packed, prefetch;
    bool sorted; /* whether a sweep's rows go by length, or keep their own order */
    int64_t n_split, parts, bands, block_rows;
    int64_t strip, panel; /* in columns; slices and panels are whole strips, but for the last */
} tw_choice;

static inline int64_t tw_element_bytes(const tw_choice *choice) {
    return choice->kernel->set->dtype == TW_F32 ? 4 : 8;
}

static inline int64_t tw_grain_for(int64_t total, int64_t pieces) {
    return total / pieces >= 4 * (int64_t)TW_GRAIN ? TW_GRAIN : 1;
}

static inline int64_t tw_band_begin(int64_t used, int64_t bands, int64_t band) {
    return tw_cut(used, tw_grain_for(used, bands), bands, band);
}

static inline int64_t tw_widest_band(int64_t used, int64_t bands) {
    int64_t grain = tw_grain_for(used, bands);
    return tw_min(used, grain * tw_ceil_div(tw_ceil_div(used, grain), bands));
}

/* Scratch holds a packed band, strip after strip, and then a block's sums. */
static inline int64_t tw_packed_strip_bytes(const tw_choice *choice, int64_t band_rows) {
    return tw_round_up((band_rows + 1) * choice->strip * tw_element_bytes(choice) + TW_SLACK,
                       TW_CACHE_LINE);
}

static inline int64_t tw_packed_bytes(const tw_choice *choice, int64_t band_rows) {
    return choice->packed ? choice->panel / choice->strip * tw_packed_strip_bytes(choice, band_rows)
                          : 0;
}

static inline int64_t tw_scratch_bytes(const tw_choice *choice, int64_t band_rows) {
    return tw_packed_bytes(choice, band_rows) +
           choice->block_rows * choice->panel * tw_element_bytes(choice) + TW_SLACK;
}

/* How far a 16-bit index moves from one packed row to the next. */
static inline int64_t tw_index_step(const tw_choice *choice) {
    return choice->strip * tw_element_bytes(choice) / choice->kernel->index_unit;
}

#endif
