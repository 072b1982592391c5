/* A layout in the kernel's order: for each tile of rows, the *spans* of columns that any of them
 * sees. Tiles need not line up with the blocks, so a span has a bit for each row that sees it. */
#ifndef TW_OPS_ATTENTION_TILING_H
#define TW_OPS_ATTENTION_TILING_H

#include "base/memory.h"

/* Appends a checked mask's run-length encoding, as uint32_t: for each block row, the columns at
 * which it turns on and off, and then UINT32_MAX. */
tw_status tw_encode_runs(const tw_tensor *mask, int64_t block_columns, tw_array *runs);

typedef struct {
    int32_t first, end;
    uint64_t lanes;
} tw_column_span;

typedef struct {
    int64_t first_span, columns_before;
} tw_tile_start;

typedef struct {
    int64_t width, rows, columns, block_rows; /* a tile has `width` rows, at most 64 */
    bool lower, upper;                        /* only that triangle is seen, with the diagonal */
    int64_t most_columns;                     /* that a tile sees */
    tw_array starts, spans; /* layouts follow one another, and one more start ends the last */
} tw_tiling;

/* Fills the arrays from `count` words of runs. Clear the tiling even after a failure. */
tw_status tw_tile_runs(tw_tiling *tiling, const uint32_t *runs, int64_t count);
void tw_clear_tiling(tw_tiling *tiling);

/* Lanes `first` to `end` - 1, where first < end. */
static inline uint64_t tw_lanes_between(int64_t first, int64_t end) {
    return UINT64_MAX >> (64 - (end - first)) << first;
}

#endif
