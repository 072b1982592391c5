/* A distributed SpMM is one or two communication phases (hops) and a split local product. A hop
 * fills a buffer with rows and sends them. The rows that the last one delivers are that product's
 * H. With F the off-diagonal block:
 *
 *   product             the rows sent are                       and `far` is
 *   A B                 the rows of B in others' halos          F
 *   A^T B               the partials F^T B, to their owners     a matrix of ones that adds them
 *   A^T B, spread out   the same, to adders; then their sums    the same
 */
#ifndef TW_MPI_PRODUCT_H
#define TW_MPI_PRODUCT_H

#include "matrix.h"
#include "plan.h"
#include "split.h"

typedef struct {
    /* `out` is a product with B or the hop before's `in`, or else the listed rows of B. */
    tw_plan *make;
    int64_t *list;
    tw_tensor out, in;
} tw_hop;

typedef struct {
    tw_mpi_plan plan;
    tw_tensor b, c; /* the planned layouts */
    tw_dtype working;
    bool transposed;
    tw_ending ending;
    double ending_cycles[2]; /* at the destination, and spread out */
    int hop_count;
    tw_hop hops[TW_MOST_HOPS];
    tw_split split;
} tw_mpi_product;

/* Not collective. Adds a hop, with its buffers and messages, for rows of `dtype` that travel a
 * route. */
tw_status tw_add_hop(tw_mpi_product *p, const tw_route *route, bool backwards, tw_dtype dtype);

/* Chooses the transposed product's ending, adds its hops, and gives its `far`. It communicates, but
 * the status is this rank's own. */
tw_status tw_plan_partials(tw_mpi_product *p, const tw_mpi_matrix *a, tw_sparse **far);

#endif
