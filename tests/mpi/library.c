/* What only C can reach of the MPI library: failed allocations, partitioners, handles' lives and
 * NULL. Every rank runs it, and the first wrong answer ends the job. The matrix is a ring, whose
 * products and cuts are known. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tilewise_mpi.h"

enum { ORDER = 60, STEP = 7, N = 3, MESSAGE_BYTES = 1024 };

static int rank, ranks;

#define EXPECT(holds) expect(holds, #holds, __LINE__)
#define OK(call) EXPECT((call) == TW_OK)
#define REFUSED(call, status, words) EXPECT((call) == (status) && strstr(tw_last_error(), words))

static void expect(bool holds, const char *what, int line) {
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: %s\nlast error: %s\n", rank, line, what, tw_last_error());
    exit(EXIT_FAILURE);
}

/* The allocation that takes this to 0 fails. */
static long countdown;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void *__real_calloc(size_t count, size_t size), *__real_realloc(void *memory, size_t bytes);

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    return --countdown ? __real_posix_memalign(memory, alignment, bytes) : ENOMEM;
}

void *__wrap_calloc(size_t count, size_t size) {
    return --countdown ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *memory, size_t bytes) {
    return --countdown ? __real_realloc(memory, bytes) : NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Row i has 1 on the diagonal, and 2 in the column STEP further round. */
static tw_sparse *ring(int first, int count) {
    int32_t rows[2 * ORDER], columns[2 * ORDER];
    double values[2 * ORDER];
    for (int i = 0; i < 2 * count; i++) {
        rows[i] = i / 2;
        columns[i] = (first + i / 2 + i % 2 * STEP) % ORDER;
        values[i] = 1 + i % 2;
    }
    tw_sparse *a = NULL;
    OK(tw_sparse_from_arrays(&(tw_sparse_arrays){TW_COO, count, ORDER, 1, 1, 2 * count, TW_I32,
                                                 TW_F64, rows, columns, values},
                             NULL, &a));
    return a;
}

static int first_of(int which) {
    return ORDER * which / ranks;
}

static int own_count(void) {
    return first_of(rank + 1) - first_of(rank);
}

static double b_at(int row, int column) {
    return row % ORDER * N + column;
}

static tw_tensor own_b(double *b) {
    for (int i = 0; i < own_count() * N; i++)
        b[i] = b_at(first_of(rank) + i / N, i % N);
    return tw_matrix_view(b, TW_F64, own_count(), N);
}

/* From the caller's runs to the caller's runs. With an ending, it is the transposed product. */
static tw_status multiply(const tw_mpi_matrix *a, tw_ending ending) {
    const tw_mpi_axis in = ending ? TW_MPI_ROWS : TW_MPI_COLUMNS, out = !in;
    double run[ORDER * N] = {0}, b[ORDER * N], c[ORDER * N];
    const tw_tensor given = own_b(run),
                    held_b = tw_matrix_view(b, TW_F64, tw_mpi_share_of(a, in).held, N),
                    held_c = tw_matrix_view(c, TW_F64, tw_mpi_share_of(a, out).held, N);
    tw_mpi_options options = TW_MPI_OPTIONS_INIT;
    options.ending = ending;
    tw_mpi_plan *plan = NULL;
    tw_status status = tw_mpi_to_plan(a, in, &given, &held_b);
    if (status == TW_OK)
        status = tw_mpi_plan_matmul(a, ending != 0, &held_b, &held_c, &options, &plan);
    if (status == TW_OK)
        status = tw_mpi_run_matmul(plan, &held_b, &held_c, NULL, NULL);
    if (status == TW_OK)
        status = tw_mpi_from_plan(a, out, &held_c, &given);
    for (int i = 0; status == TW_OK && i < own_count() * N; i++) {
        const int row = first_of(rank) + i / N, other = row + (ending ? ORDER - STEP : STEP);
        EXPECT(run[i] == b_at(row, i % N) + 2 * b_at(other, i % N));
    }
    tw_mpi_plan_free(plan);
    return status;
}

static tw_sparse *own_rows;
static tw_mpi_matrix *distributed;

static tw_status distribute(int conformal) {
    tw_mpi_matrix_options options = TW_MPI_MATRIX_OPTIONS_INIT;
    options.conformal = conformal;
    options.keep_runs = !conformal;
    tw_mpi_matrix *a = NULL;
    const tw_status status = tw_mpi_distribute(MPI_COMM_WORLD, own_rows, &options, &a);
    EXPECT((status == TW_OK) == (a != NULL));
    tw_mpi_matrix_free(a);
    return status;
}

static tw_status multiply_distributed(int ending) {
    return multiply(distributed, (tw_ending)ending);
}

static tw_status sum_rows(int ending) {
    double b[ORDER * N], sums[N] = {0};
    const tw_tensor x = own_b(b), out = tw_tensor_view(sums, TW_F64, 1, (int64_t[]){N});
    tw_reduction r = TW_REDUCTION_INIT;
    r.axes = 1;
    r.x = &x;
    r.out = &out;
    tw_mpi_options options = TW_MPI_OPTIONS_INIT;
    options.ending = (tw_ending)ending;
    tw_mpi_plan *plan = NULL;
    tw_status status = tw_mpi_plan_reduce(MPI_COMM_WORLD, &r, &options, &plan);
    if (status == TW_OK)
        status = tw_mpi_run_reduce(plan, &x, &out, NULL);
    for (int column = 0; status == TW_OK && column < N; column++)
        EXPECT(2 * sums[column] == ORDER * (b_at(0, column) + b_at(ORDER - 1, column)));
    tw_mpi_plan_free(plan);
    return status;
}

static tw_status write_rows(int axis) {
    double b[ORDER * N];
    const tw_tensor run = own_b(b);
    const tw_status status = tw_mpi_tensor_write(MPI_COMM_WORLD, "b.npy", &run, axis);
    EXPECT(rank != 0 || (remove("b.npy") == 0) == (status == TW_OK));
    return status;
}

/* Fails each of the last rank's allocations in turn. Some, such as a cache's, can be done without.
 */
static void starve(tw_status (*job)(int variant), int variant) {
    int failures = 0;
    for (long turn = 1;; turn++) {
        countdown = rank == ranks - 1 ? turn : 0;
        struct {
            tw_status status;
            bool struck;
            char message[MESSAGE_BYTES];
        } own = {job(variant), countdown <= 0, ""}, last;
        countdown = 0;
        snprintf(own.message, sizeof own.message, "%s", own.status ? tw_last_error() : "");
        last = own;
        MPI_Bcast(&last, sizeof last, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
        EXPECT(own.status == last.status && strcmp(own.message, last.message) == 0);
        EXPECT(own.status == TW_OK ||
               (last.struck && own.status == TW_ERROR_MEMORY && strstr(own.message, "memory")));
        failures += own.status != TW_OK;
        if (!last.struck)
            break;
    }
    EXPECT(failures > 0);
}

static void a_failed_allocation_on_one_rank_fails_all(void) {
    starve(distribute, false);
    starve(distribute, true);
    starve(multiply_distributed, 0);
    starve(multiply_distributed, TW_AT_DESTINATION);
    starve(multiply_distributed, TW_SPREAD_OUT);
    starve(sum_rows, TW_AT_DESTINATION);
    starve(sum_rows, TW_SPREAD_OUT);
    starve(write_rows, 0);
}

/* With a context, it gives that part. */
static tw_status deal_in_turn(void *context, const tw_hypergraph *h, const tw_partition_goal *goal,
                              int32_t *parts) {
    for (int64_t v = 0; v < h->vertices; v++)
        parts[v] = context ? *(int32_t *)context : (int32_t)(h->ids[v] % goal->parts);
    return TW_OK;
}

static void a_callers_partitioner_is_followed_and_checked(void) {
    tw_partitioner partitioner = {deal_in_turn, NULL};
    tw_mpi_matrix_options options = TW_MPI_MATRIX_OPTIONS_INIT;
    options.partitioner = &partitioner;
    tw_mpi_matrix *a = NULL;
    OK(tw_mpi_distribute(MPI_COMM_WORLD, own_rows, &options, &a));
    const tw_mpi_share rows = tw_mpi_share_of(a, TW_MPI_ROWS);
    EXPECT(rows.held == (ORDER - rank + ranks - 1) / ranks);
    for (int i = 0; i < rows.held; i++)
        EXPECT(rows.ids[i] == rank + i * ranks);
    OK(multiply(a, 0));
    tw_mpi_matrix_free(a);
    partitioner.context = rank == 1 ? &ranks : NULL;
    if (ranks > 1)
        REFUSED(tw_mpi_distribute(MPI_COMM_WORLD, own_rows, &options, &a), TW_ERROR_VALUE,
                "rank 1: the partitioner put vertex 0");
}

static void zoltan_serves_one_process_too(void) {
    MPI_Comm self = MPI_COMM_SELF;
    const tw_partitioner zoltan = tw_mpi_zoltan(&self);
    tw_partition_options options = TW_PARTITION_OPTIONS_INIT;
    options.partitioner = &zoltan;
    tw_sparse *a = ring(0, ORDER);
    tw_tensor parts;
    tw_partition_score score;
    OK(tw_partition(a, 2, &options, &parts));
    OK(tw_score_partition(a, &parts, NULL, &score));
    EXPECT(score.cut == 2 && score.imbalance < 0.1);
    tw_tensor_free(&parts);
    tw_sparse_free(a);
}

static void handles_outlive_their_communicator_and_leave_its_messages_alone(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    int word = -1;
    MPI_Request waiting;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &waiting);
    tw_mpi_matrix *a = NULL;
    OK(tw_mpi_distribute(comm, own_rows, NULL, &a));
    OK(multiply(a, 0));
    MPI_Send(&rank, 1, MPI_INT, rank, 0, comm);
    MPI_Wait(&waiting, MPI_STATUS_IGNORE);
    EXPECT(word == rank);
    MPI_Comm_free(&comm);
    OK(multiply(a, TW_SPREAD_OUT));
    tw_mpi_matrix_free(a);
}

static void misuse_on_one_rank_is_refused_on_all(void) {
    const bool odd = rank == ranks - 1;
    tw_mpi_matrix *a = NULL;
    tw_mpi_plan *plan = NULL;
    REFUSED(tw_mpi_distribute(MPI_COMM_WORLD, odd ? NULL : own_rows, NULL, &a), TW_ERROR_VALUE,
            "rows is NULL");
    REFUSED(tw_mpi_distribute(MPI_COMM_WORLD, own_rows, NULL, odd ? NULL : &a), TW_ERROR_VALUE,
            "out is NULL");
    REFUSED(tw_mpi_distribute(MPI_COMM_NULL, own_rows, NULL, &a), TW_ERROR_VALUE, "MPI_COMM_NULL");
    REFUSED(tw_mpi_plan_reduce(MPI_COMM_WORLD, NULL, NULL, &plan), TW_ERROR_VALUE, "is NULL");
    REFUSED(tw_mpi_to_plan(distributed, TW_MPI_ROWS, NULL, NULL), TW_ERROR_VALUE, "is NULL");
    REFUSED(tw_mpi_run_matmul(NULL, NULL, NULL, NULL, NULL), TW_ERROR_VALUE, "plan is NULL");
    REFUSED(odd ? tw_mpi_agree(MPI_COMM_WORLD, TW_ERROR_FORMAT, "a bad file") : sum_rows(0),
            TW_ERROR_FORMAT, "a bad file");
    if (ranks > 1)
        REFUSED(odd ? distribute(false) : sum_rows(0), TW_ERROR_VALUE, "different calls");
    EXPECT(!a && !plan);
}

int main(int count, char **words) {
    REFUSED(tw_mpi_agree(MPI_COMM_WORLD, TW_OK, NULL), TW_ERROR_VALUE, "MPI is not running");
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    OK(tw_set_num_threads(1));
    own_rows = ring(first_of(rank), own_count());
    tw_mpi_matrix_options options = TW_MPI_MATRIX_OPTIONS_INIT;
    options.keep_runs = true;
    OK(tw_mpi_distribute(MPI_COMM_WORLD, own_rows, &options, &distributed));

    if (count > 1 && strcmp(words[1], "--starve") == 0)
        a_failed_allocation_on_one_rank_fails_all();
    a_callers_partitioner_is_followed_and_checked();
    zoltan_serves_one_process_too();
    handles_outlive_their_communicator_and_leave_its_messages_alone();
    misuse_on_one_rank_is_refused_on_all();

    tw_sparse_free(own_rows);
    MPI_Finalize();
    tw_mpi_matrix_free(distributed);
    return EXIT_SUCCESS;
}
