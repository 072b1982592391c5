/* Passes over an edge list: integers of [2, edges], sources first. */
#ifndef TW_OPS_GRAPH_EDGES_H
#define TW_OPS_GRAPH_EDGES_H

#include "format/pattern.h"

typedef struct {
    tw_pattern *pattern; /* a row for each target */
    int64_t listed;      /* the edges in the caller's list */
    /* Each entry's place in that list, or -1 for an added loop. NULL: its own place. */
    int64_t *numbers;
    bool omits_loops; /* some of the list's self-loops may have no entry */
} tw_sorted_edges;

/* A stable counting sort of a checked list, which also checks its indices. Only a `numbered` one
 * fills in `numbers`. The caller releases the members, even after a failure. */
tw_status tw_sort_edges(const tw_tensor *edges, const tw_graph_options *options, bool numbered,
                        const tw_run_options *run, tw_sorted_edges *out);

/* A 128-bit hash of a checked list's bytes, whatever its strides. */
tw_status tw_hash_edges(const tw_tensor *edges, const tw_run_options *run, uint64_t digest[2]);

#endif
