/* A graph is a pattern with a row for each target. Unlike a matrix's, its rows keep the order of
 * the edge list, and may repeat a column. */
#ifndef TW_OPS_GRAPH_GRAPH_H
#define TW_OPS_GRAPH_GRAPH_H

#include "format/sparse.h"
#include "ops/graph/edges.h"

struct tw_graph {
    tw_object object;
    tw_sorted_edges sorted;
    tw_csr *matrix; /* NULL unless it was made from one */
};

/* Only a `numbered` graph can take weights, and only such a one may be remembered. */
tw_status tw_make_graph(const tw_tensor *edges, const tw_graph_options *options, bool numbered,
                        const tw_run_options *run, tw_graph **out);

#endif
