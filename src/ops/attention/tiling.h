/* A layout as the kernel meets it: for each tile of queries, the *spans* of keys that any of them
 * sees. Tiles need not line up with the blocks, so a span says which of the tile's queries see it.
 */
#ifndef TW_OPS_ATTENTION_TILING_H
#define TW_OPS_ATTENTION_TILING_H

#include "base/memory.h"
#include "format/pattern.h"
#include "ops/attention/problem.h"

enum { TW_MOST_TILE_QUERIES = 64 };

typedef struct {
    int32_t first_key, end_key;
    uint64_t lanes;
} tw_key_span;

typedef struct {
    int64_t first_span, keys_before;
} tw_tile_start;

/* Start from zeros and a width. Layouts follow one another, and one more start ends the last. */
typedef struct {
    int64_t width;
    tw_array starts, spans;
} tw_tiling;

tw_status tw_add_layout(tw_tiling *tiling, const tw_pattern *layout,
                        const tw_attention_problem *problem, const tw_attention_options *options);
void tw_clear_tiling(tw_tiling *tiling);

static inline const tw_tile_start *tw_start_at(const tw_tiling *tiling, int64_t tile) {
    return (const tw_tile_start *)tiling->starts.items + tile;
}

/* Lanes `first` to `end` - 1, where first < end. */
static inline uint64_t tw_lanes_between(int64_t first, int64_t end) {
    return UINT64_MAX >> (TW_MOST_TILE_QUERIES - (end - first)) << first;
}

#endif
