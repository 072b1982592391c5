/* Pattern analysis, done before the search: the pattern's square blocks, and its reuse statistics
 * by entry and by block. */
#ifndef TW_SPARSE_ANALYSIS_H
#define TW_SPARSE_ANALYSIS_H

#include "sparse/reuse.h"

typedef struct {
    int64_t side;
    int64_t height; /* of its blocks, which may be more if they are not square */
    tw_reuse entries;
    tw_pattern *mask; /* NULL at side 1 */
    tw_reuse of_mask;
    int run;              /* not 0: the pattern is of A's runs of so many columns */
    const int32_t *order; /* not NULL: the pattern is A's rows in this order, with `origins` */
    /* For strips: the caller's part for each, or else the caller's partitioner, if any. */
    const int32_t *partition;
    const tw_partitioner *partitioner;
} tw_analysis;

/* `analysis` starts from zeros, but for its last members. Clear it whether or not this fails. With
 * `side` 0, the side is the largest whose blocks are nearly full. */
tw_status tw_find_blocks(const tw_pattern *pattern, int64_t side, tw_analysis *analysis);
void tw_clear_analysis(tw_analysis *analysis);
int64_t tw_analysis_bytes(const tw_analysis *analysis);

static inline const tw_reuse *tw_blocks_of(const tw_analysis *analysis) {
    return analysis->mask ? &analysis->of_mask : &analysis->entries;
}

#endif
