/* One rank's part of a row-distributed matrix. The rank holds some rows, and owns some columns: it
 * stores the matching rows of B. The other columns that its rows use are its halo (ghost columns).
 *
 *                    owned columns        halo
 *     held rows  [ diagonal block `own` | `off_diagonal` ]
 *
 * Rows, owned columns and the halo are each numbered from 0 in the order of their global ids. */
#ifndef TW_MPI_MATRIX_H
#define TW_MPI_MATRIX_H

#include "format/sparse.h"
#include "route.h"

/* The distribution of an axis. */
typedef struct {
    tw_mpi_share share;
    tw_route route; /* from the caller's runs */
} tw_axis_map;

struct tw_mpi_matrix {
    tw_group *group;
    int64_t number;
    const char *partitioner; /* for reports */
    tw_axis_map axis[2];
    tw_sparse *own, *off_diagonal;
    int32_t *halo_ids, *halo_owners;
    tw_route halo;      /* from the ranks that need columns, to their owners */
    int64_t *send_list; /* for each column requested along `halo`, its local number */
};

#endif
