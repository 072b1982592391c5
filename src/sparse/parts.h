/* The partition of A's entries into parts. A part is a list of *pieces*, each the entries of one
 * row that fall to it, in the order of their columns. */
#ifndef TW_SPARSE_PARTS_H
#define TW_SPARSE_PARTS_H

#include "sparse/analysis.h"
#include "sparse/config.h"

typedef struct {
    int64_t begin; /* a place in the partitioning's order of entries */
    int32_t row, count;
} tw_row_piece;

/* A part's extent. `block_rows` and `blocks` count A's square blocks, or entries at side 1. */
typedef struct {
    int64_t first_piece;
    int64_t block_rows, blocks;
    int64_t range, range_begin; /* its range of A's columns; 0 with strips */
} tw_extent;

typedef struct {
    tw_extent *extents; /* of each part, and one more */
    tw_row_piece *pieces;
    int64_t *entries; /* at each place; NULL: the pattern's own order */
} tw_partitioning;

/* `partitioning` starts from zeros. Clear it whether or not this fails. */
tw_status tw_partition_entries(const tw_analysis *analysis, const tw_config *config,
                               tw_partitioning *partitioning);
void tw_clear_partitioning(tw_partitioning *partitioning);

/* Whether reordering would move enough to matter. */
tw_status tw_has_light_lines(const tw_analysis *analysis, bool *found);

static inline int64_t tw_entry_at(const tw_partitioning *partitioning, int64_t place) {
    return partitioning->entries ? partitioning->entries[place] : place;
}

#endif
