/* A hypergraph as the built-in partitioner works on it, with its pins listed both ways. Every net
 * has at least two pins, and no two nets have the same ones. */
#ifndef TW_PARTITION_GRAPH_H
#define TW_PARTITION_GRAPH_H

#include <stdbool.h>

#include "format/pattern.h"

typedef struct {
    int64_t vertices, weight; /* the total vertex weight */
    int64_t *weights;         /* of each vertex */
    int64_t *costs;           /* of cutting each net */
    tw_pattern *pins;         /* a row for each net */
    const tw_pattern *nets;   /* its transpose: a row for each vertex */
} tw_hgraph;

/* These fill a zero-initialised graph. Clear it whether or not they fail. */
tw_status tw_take_hypergraph(const tw_hypergraph *given, tw_hgraph *graph);

/* The graph in which vertex v has become map[v], one of `count`, or is gone if that is negative. */
tw_status tw_contract(const tw_hgraph *graph, const int32_t *map, int64_t count,
                      tw_hgraph *smaller);

void tw_clear_graph(tw_hgraph *graph);

#endif
