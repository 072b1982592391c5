/* Fiduccia-Mattheyses (FM) refinement of a bisection. */
#ifndef TW_PARTITION_REFINE_H
#define TW_PARTITION_REFINE_H

#include "partition/graph.h"

/* Less is better: first the weight by which the sides pass their limits, then the cut. */
typedef struct {
    int64_t excess, cut;
} tw_quality;

static inline bool tw_is_better(tw_quality a, tw_quality b) {
    return a.excess != b.excess ? a.excess < b.excess : a.cut < b.cut;
}

/* Moves vertices between sides 0 and 1, whose weight limits are `limits`. Started from a side of
 * one vertex, this is greedy hypergraph growing. */
tw_status tw_refine(const tw_hgraph *graph, const int64_t limits[2], uint8_t *sides,
                    tw_quality *quality);

#endif
