/* The hypergraph of a pattern's rows: a vertex for each, weighted by its entries, and a net for
 * each column, which joins the rows that need the same dense data. The transpose gives the
 * columns'. */
#ifndef TW_PARTITION_STRIPS_H
#define TW_PARTITION_STRIPS_H

#include "format/pattern.h"

typedef struct {
    tw_hypergraph hypergraph;
    int64_t *weights, *pointers;
    int32_t *pins;
} tw_strip_graph;

/* A row of more than `most_weight` entries becomes several vertices, which one more net joins, as
 * their partial results must be combined. Vertices follow the order of the entries. `graph` must be
 * zero-initialised. Clear it whether or not this fails. */
tw_status tw_hgraph_of_rows(const tw_pattern *pattern, int64_t most_weight, tw_strip_graph *graph);
void tw_clear_strip_graph(tw_strip_graph *graph);

/* Copies a caller's partition of `count` strips into `*numbers`, which starts as NULL. Free that
 * whether or not this fails. `*parts` is one more than the highest number. */
tw_status tw_take_partition(const tw_tensor *partition, int64_t count, int32_t **numbers,
                            int64_t *parts);

tw_status tw_check_block_size(int64_t side);
tw_status tw_check_imbalance(double imbalance);

#endif
