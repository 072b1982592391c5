/* Partitioning a hypergraph, by the caller's partitioner or the built-in one. */
#ifndef TW_PARTITION_PARTITIONER_H
#define TW_PARTITION_PARTITIONER_H

#include "base/status.h"

/* With no partitioner, the built-in one. A caller's answer is checked. */
tw_status tw_run_partitioner(const tw_partitioner *partitioner, const tw_hypergraph *hypergraph,
                             const tw_partition_goal *goal, int32_t *parts);

/* The vertices in an order in which those that share nets come close together: that of the clusters
 * which the built-in partitioner coarsens to, up to `most_weight` each. */
tw_status tw_order_vertices(const tw_hypergraph *hypergraph, int64_t most_weight, int32_t *order);

#endif
