/* tilewise over MPI: ranks are tiles, and each runs ordinary host plans between exchanges.
 *
 * libtilewise_mpi holds all of libtilewise as well. Beside the conventions of tilewise.h:
 *
 * - A call that returns a status is collective, unless it says otherwise. Every rank of the
 *   communicator makes it, in the same order and from one thread at a time. No other thread calls
 *   MPI, so MPI_THREAD_FUNNELED is enough.
 * - All ranks get the same status and the same message: those of the first rank that failed. Only a
 *   NULL handle or communicator, which leaves no way to reach the others, fails on one rank alone.
 * - Messages travel on a private copy of the communicator, and handles outlive the original. A
 *   failure of MPI itself ends the job. Freeing a handle is not collective.
 * - Callers hold rows in runs: rank 0 the first, rank 1 those that follow, and so on. A run may be
 *   empty. A dense operand's rows are its first axis.
 */
#ifndef TILEWISE_MPI_H
#define TILEWISE_MPI_H

#include <mpi.h>

#include "tilewise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes any rank's failure that of all. A NULL message stands for tw_last_error(). A rank that has
 * failed may call this in place of whichever call the others make, and theirs then fails too. */
TW_API tw_status tw_mpi_agree(MPI_Comm comm, tw_status status, const char *message);

/* Zoltan's parallel hypergraph partitioner, whose `run` is collective over `*comm`. That must last
 * as long as the partitioner. With MPI_COMM_SELF it serves tw_partition and tw_plan_matmul. */
TW_API tw_partitioner tw_mpi_zoltan(const MPI_Comm *comm);

/* ---- Distributed matrices -------------------------------------------------------------------- */

/* A sparse matrix whose rows have each gone to a rank, as has the dense row that each of its
 * columns stands for. */
typedef struct tw_mpi_matrix tw_mpi_matrix;

typedef struct {
    size_t size;
    /* The length of this rank's run of the columns, and so of B's rows. -1: that of its rows if the
     * matrix is square, and otherwise an even share, as a tw_file_share is. */
    int64_t columns;
    int keep_runs; /* nothing is partitioned or moved: each rank holds the runs that it gave */
    int conformal; /* a square matrix's column i goes with its row i, so that C can be the next B */
    const tw_tensor *partition;        /* ready-made: a rank for each of this rank's rows */
    const tw_partitioner *partitioner; /* collective; NULL: Zoltan's */
    double imbalance;                  /* of the ranks' entries */
    uint64_t seed;
} tw_mpi_matrix_options;
#define TW_MPI_MATRIX_OPTIONS_INIT                                                                 \
    { sizeof(tw_mpi_matrix_options), -1, 0, 0, NULL, NULL, 0.05, 0 }

/* `rows` is this rank's run of the rows, with all the columns. After partitioning, each column goes
 * to a rank that has an entry in it, so a product exchanges as many rows as the connectivity cut.
 */
TW_API tw_status tw_mpi_distribute(MPI_Comm comm, const tw_sparse *rows,
                                   const tw_mpi_matrix_options *options, tw_mpi_matrix **out);
TW_API void tw_mpi_matrix_free(tw_mpi_matrix *a);

/* In C = A B, C lies along A's rows and B along its columns. In C = A^T B it is the other way. */
typedef enum { TW_MPI_ROWS = 0, TW_MPI_COLUMNS } tw_mpi_axis;

/* One rank's part of an axis. */
typedef struct {
    int64_t length;       /* over all ranks */
    int64_t first, given; /* the caller's run */
    int64_t held;         /* in the distribution that plans use */
    const int32_t *ids;   /* which those are, ascending; they live as long as the matrix */
} tw_mpi_share;

/* Not collective. Zeros for a NULL matrix or a number that is no axis. */
TW_API tw_mpi_share tw_mpi_share_of(const tw_mpi_matrix *a, tw_mpi_axis axis);

/* These move a tensor's rows between the caller's run and those that the rank holds. Both tensors
 * have one type, which may be any, and the same further axes. Buffers take a few megabytes. */
TW_API tw_status tw_mpi_to_plan(const tw_mpi_matrix *a, tw_mpi_axis axis, const tw_tensor *given,
                                const tw_tensor *held);
TW_API tw_status tw_mpi_from_plan(const tw_mpi_matrix *a, tw_mpi_axis axis, const tw_tensor *held,
                                  const tw_tensor *given);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* Who sends what, with the buffers and persistent requests for it, and this rank's host plans. A
 * plan gives the same bits on every run. Runs write to its buffers, so threads may not share it. */
typedef struct tw_mpi_plan tw_mpi_plan;

#define TW_MPI_MAX_MESSAGE_BYTES (1 << 30)

/* Fields left at 0 or NULL are the planner's to choose. */
typedef struct {
    size_t size;
    const tw_target *network;      /* prices exchange and barriers; NULL: "cluster" */
    tw_ending ending;              /* where partial results meet */
    int64_t message_bytes;         /* longer messages go in pieces; 0: TW_MPI_MAX_MESSAGE_BYTES */
    const tw_matmul_options *host; /* for each of a product's host plans */
} tw_mpi_options;
#define TW_MPI_OPTIONS_INIT                                                                        \
    { sizeof(tw_mpi_options), NULL, (tw_ending)0, 0, NULL }

TW_API void tw_mpi_plan_free(tw_mpi_plan *plan);

/* As tw_plan_describe, with a tile for each rank. Not collective, and the same on every rank. */
TW_API tw_status tw_mpi_plan_describe(const tw_mpi_plan *plan, tw_notation notation, char **out);

/* Plans C = A B, or C = A^T B. `b` and `c` are the rows that this rank holds, as two vectors or two
 * matrices, of which only the type, shape and strides count. The plan outlives the matrix. */
TW_API tw_status tw_mpi_plan_matmul(const tw_mpi_matrix *a, int transposed, const tw_tensor *b,
                                    const tw_tensor *c, const tw_mpi_options *options,
                                    tw_mpi_plan **out);

/* The epilogue has only alpha, beta, a clamp, and a bias for each row of `c`. `run` is given to
 * each host plan. If one of those fails, as when memory for its scratch runs out, C is left
 * unfinished. */
TW_API tw_status tw_mpi_run_matmul(tw_mpi_plan *plan, const tw_tensor *b, const tw_tensor *c,
                                   const tw_epilogue *epilogue, const tw_run_options *run);

/* Plans a reduction whose `x` is this rank's run of a tensor's rows. If axis 0 is reduced, `out` is
 * the whole result, with the same bits on every rank. Otherwise it is this rank's run of it. There
 * are no placements. Of `x` and `out` only the type, shape and strides count. */
TW_API tw_status tw_mpi_plan_reduce(MPI_Comm comm, const tw_reduction *reduction,
                                    const tw_mpi_options *options, tw_mpi_plan **out);
TW_API tw_status tw_mpi_run_reduce(tw_mpi_plan *plan, const tw_tensor *x, const tw_tensor *out,
                                   const tw_run_options *run);

/* ---- Files ----------------------------------------------------------------------------------- */

/* Writes the ranks' tensors, joined along `axis`, as tw_tensor_write would. They stream through
 * rank 0, whose `path` alone counts. To read a run of a file, see tw_file_share. */
TW_API tw_status tw_mpi_tensor_write(MPI_Comm comm, const char *path, const tw_tensor *run,
                                     int axis);

#ifdef __cplusplus
}
#endif

#endif
