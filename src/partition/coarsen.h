/* One level of coarsening: vertices that share many small nets become one. */
#ifndef TW_PARTITION_COARSEN_H
#define TW_PARTITION_COARSEN_H

#include "partition/graph.h"

typedef struct {
    int32_t *map; /* from the finer graph's vertices */
    tw_hgraph graph;
} tw_coarser;

/* No new vertex is heavier than `most_weight`. `coarser` must be zero-initialised. Clear it whether
 * or not this fails. Its `map` is NULL if the graph will not shrink. */
tw_status tw_coarsen(const tw_hgraph *graph, int64_t most_weight, uint64_t *random,
                     tw_coarser *coarser);
void tw_clear_coarser(tw_coarser *coarser);

#endif
