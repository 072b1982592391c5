/* A distributed matrix, as one rank sees it. The rank holds some rows, and owns some columns: it
 * has the dense rows that those stand for. The other columns that its rows name are its halo.
 *
 *                  owned     halo
 *     held rows  [  own  |  foreign  ]
 *
 * Rows, owned columns and the halo are each numbered from 0 in the order of their ids. */
#ifndef TW_MPI_MATRIX_H
#define TW_MPI_MATRIX_H

#include "format/sparse.h"
#include "route.h"

/* Where an axis lies. */
typedef struct {
    tw_mpi_share share;
    tw_route route; /* from the caller's runs */
} tw_spread;

struct tw_mpi_matrix {
    tw_group *group;
    int64_t number;
    const char *partitioner; /* for reports */
    tw_spread axis[2];
    tw_sparse *own, *foreign;
    int32_t *halo_ids, *halo_owners;
    tw_route halo; /* from the ranks that need columns, to their owners */
    int64_t *lent; /* for each that arrives so, its number among the owned columns */
};

#endif
