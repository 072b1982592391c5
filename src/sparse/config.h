/* A configuration: one way to cut a product, with its microkernel.
 *
 * The dense operand's columns are taken in serial *passes*, and a pass in `n_split` *slices*. A is
 * partitioned into `parts`, and a tile multiplies one part by one slice. Parts are ranges of whole
 * rows, or they split rows (split-K): A's columns are cut into `k_split` ranges, each range into
 * equal runs of blocks, and a combine stage adds up a row that spans several parts. Or the
 * hypergraph partitioner assigns *strips*, block rows or block columns, and splits the heavy ones.
 *
 * A tile's loops are BLIS's, with *panel* for nc, *block* for mc, *band* for kc and *strip* for nr:
 *
 *     for each panel of the slice, each block of the part's rows, each band of its columns:
 *         pack the band's rows of B, unless they are packed already or read in place
 *         sweep the block's entries in the band, adding to the block's accumulators
 *
 * The band of B is sized for one cache level and the accumulators for the next.
 *
 * A plan for *any width* has one part, and its slices are only nominal. Each run lists the blocks
 * of every panel and gives each tile an equal range of them, so tiles share the rows of a narrow B
 * and the columns of a wide one. */
#ifndef TW_SPARSE_CONFIG_H
#define TW_SPARSE_CONFIG_H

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
    bool sorted;     /* whether a sweep's rows go by length, or keep their own order */
    bool split_rows; /* always, if k_split > 1 or with strips */
    bool reordered;  /* light rows and columns are assigned last, or rows are clustered */
    bool long_sums;  /* in int8: a row's sum may not fit in int32 */
    bool any_width;
    bool keeps_bands; /* a panel's bands are packed side by side, once for all its blocks */
    tw_strips strips; /* 0: none */
    int64_t passes, n_split, k_split, parts;
    int64_t bands, block_rows; /* of each part */
    /* In columns. Slices are whole grains, and panels whole strips, but for the last. */
    int64_t grain, strip, panel;
} tw_config;

/* Into how many ranges a row is cut, for estimates: column strips are like one for each part. */
static inline int64_t tw_ranges_of(const tw_config *config) {
    return config->strips == TW_COLUMN_STRIPS ? config->parts : config->k_split;
}

/* Of an element of the packed B, which is a run of its rows, and of an accumulator. */
static inline int64_t tw_element_bytes(const tw_config *config) {
    return config->kernel->run * (int64_t)tw_dtype_size(config->kernel->types.b);
}

static inline int64_t tw_accumulator_bytes(const tw_config *config) {
    return (int64_t)tw_dtype_size(config->kernel->types.accumulator);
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

/* Of a row of a packed strip. Rows that a step gathers are whole vectors. */
static inline int64_t tw_packed_row_bytes(const tw_config *config) {
    return config->kernel->format == TW_FORMAT_gathered ? config->kernel->index_unit
                                                        : config->strip * tw_element_bytes(config);
}

/* Scratch holds a packed band, strip after strip, and then a block's accumulators. In int8, a strip
 * has all the bands, as quantizing costs too much to repeat. The columns' scales and zero points
 * then follow the strips, and any 64-bit totals the accumulators. */
static inline int64_t tw_packed_strip_bytes(const tw_config *config, int64_t band_rows) {
    const int64_t rows = config->kernel->int8 ? band_rows * config->bands + TW_DOT_TERMS
                                              : tw_round_up(band_rows + config->kernel->terms,
                                                            config->kernel->terms);
    return tw_round_up(rows * tw_packed_row_bytes(config) +
                           (config->strip == 1 ? TW_WINDOW_BYTES : TW_SLACK),
                       TW_CACHE_LINE);
}

static inline int64_t tw_column_scale_bytes(const tw_config *config) {
    return config->kernel->int8 ? tw_round_up(8 * config->panel, TW_CACHE_LINE) : 0;
}

static inline int64_t tw_packed_band_bytes(const tw_config *config, int64_t band_rows) {
    return config->panel / config->strip * tw_packed_strip_bytes(config, band_rows);
}

static inline int64_t tw_packed_bytes(const tw_config *config, int64_t band_rows) {
    return config->packed ? (config->keeps_bands ? config->bands : 1) *
                                    tw_packed_band_bytes(config, band_rows) +
                                tw_column_scale_bytes(config)
                          : 0;
}

static inline int64_t tw_scratch_bytes(const tw_config *config, int64_t band_rows) {
    return tw_round_up(tw_packed_bytes(config, band_rows) +
                           config->block_rows * config->panel *
                               (tw_accumulator_bytes(config) + (config->long_sums ? 8 : 0)) +
                           TW_SLACK,
                       TW_CACHE_LINE);
}

#endif
