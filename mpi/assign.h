/* Which rank each of a caller's rows goes to. */
#ifndef TW_MPI_ASSIGN_H
#define TW_MPI_ASSIGN_H

#include "format/pattern.h"
#include "group.h"

typedef enum { TW_KEPT, TW_READY_MADE, TW_CALLERS_PARTITIONER, TW_ZOLTAN } tw_method;

tw_method tw_method_of(const tw_mpi_matrix_options *options);
const char *tw_method_name(tw_method method);

/* Not collective. */
tw_status tw_check_method(const tw_mpi_matrix_options *options);

/* `rows` begin at row `first` of the whole. `*ranks` starts as NULL; free it whether or not this
 * fails. A partitioner is collective, but the status is this rank's own. */
tw_status tw_assign_rows(MPI_Comm comm, const tw_group *group, const tw_pattern *rows,
                         int64_t first, const tw_mpi_matrix_options *options, int32_t **ranks);

#endif
