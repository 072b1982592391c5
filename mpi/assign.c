/* The hypergraph has a vertex for each row and a net for each column, so its connectivity cut
 * counts the rows of B that are sent. A conformal matrix's row i is a pin of net i as well: its
 * rank has that row of B, whether it needs it or not. */
#include "assign.h"

#include <string.h>

#include "ids.h"
#include "partition/partitioner.h"
#include "partition/strips.h"

tw_method tw_method_of(const tw_mpi_matrix_options *options) {
    return options->keep_runs     ? TW_KEPT
           : options->partition   ? TW_READY_MADE
           : options->partitioner ? TW_CALLERS_PARTITIONER
                                  : TW_ZOLTAN;
}

const char *tw_method_name(tw_method method) {
    static const char *const names[] = {"none", "ready-made", "the caller's", "zoltan"};
    return names[method];
}

tw_status tw_check_method(const tw_mpi_matrix_options *options) {
    if (!!options->keep_runs + !!options->partition + !!options->partitioner > 1)
        return TW_FAIL(TW_ERROR_VALUE, "give only one of keep_runs, partition and partitioner");
    if (options->partitioner)
        TW_REQUIRE(options->partitioner->run);
    return tw_check_imbalance(options->imbalance);
}

static tw_status take_ready_made(const tw_group *group, const tw_tensor *partition, int64_t count,
                                 int32_t **ranks) {
    int64_t parts;
    const tw_status status = tw_take_partition(partition, count, ranks, &parts);
    if (status != TW_OK)
        return TW_FAIL(status, "%s (a strip is one of this rank's rows)", tw_last_error());
    if (parts > group->size)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the partition has %" PRId64 " parts, but there are %d ranks", parts,
                       group->size);
    return TW_OK;
}

static tw_status add_diagonal(const tw_pattern *rows, const int64_t *ids, tw_strip_graph *g) {
    g->pointers = tw_allocate_zeros(rows->rows + 1, sizeof *g->pointers);
    g->pins = tw_allocate(rows->entries + rows->rows, sizeof *g->pins);
    if (!g->pointers || !g->pins)
        return TW_ERROR_MEMORY;
    for (int64_t row = 0, pin = 0; row < rows->rows; g->pointers[++row] = pin) {
        const int32_t *columns = rows->indices + rows->pointers[row];
        const int64_t length = rows->pointers[row + 1] - rows->pointers[row],
                      place = tw_lower_bound(columns, length, ids[row]);
        memcpy(g->pins + pin, columns, (size_t)length * sizeof *columns);
        pin += length;
        if (place == length || columns[place] != ids[row])
            g->pins[pin++] = (int32_t)ids[row];
    }
    g->hypergraph.pointers = g->pointers;
    g->hypergraph.pins = g->pins;
    return TW_OK;
}

/* An empty row still has its row of C to hold and to write, so it weighs something. */
static tw_status run_partitioner(MPI_Comm comm, const tw_group *group, const tw_pattern *rows,
                                 int64_t first, const tw_mpi_matrix_options *options,
                                 int32_t *ranks) {
    int64_t *ids = tw_allocate(rows->rows, sizeof *ids);
    tw_strip_graph g = {.weights = tw_allocate(rows->rows, sizeof *g.weights)};
    g.hypergraph =
        (tw_hypergraph){rows->rows, rows->columns, ids, g.weights, rows->pointers, rows->indices};
    tw_status status = tw_allocated(ranks && ids && g.weights);
    for (int64_t row = 0; status == TW_OK && row < rows->rows; row++) {
        ids[row] = first + row;
        g.weights[row] = tw_max(1, rows->pointers[row + 1] - rows->pointers[row]);
    }
    if (status == TW_OK && options->conformal)
        status = add_diagonal(rows, ids, &g);
    status = tw_agree(group, status);
    const tw_partitioner zoltan = tw_mpi_zoltan(&comm);
    if (status == TW_OK)
        status = tw_run_partitioner(
            options->partitioner ? options->partitioner : &zoltan, &g.hypergraph,
            &(tw_partition_goal){group->size, options->imbalance, options->seed}, ranks);
    tw_clear_strip_graph(&g);
    free(ids);
    return status;
}

tw_status tw_assign_rows(MPI_Comm comm, const tw_group *group, const tw_pattern *rows,
                         int64_t first, const tw_mpi_matrix_options *options, int32_t **ranks) {
    if (options->partition)
        return take_ready_made(group, options->partition, rows->rows, ranks);
    *ranks = tw_allocate(rows->rows, sizeof **ranks);
    if (!options->keep_runs && group->size > 1)
        return run_partitioner(comm, group, rows, first, options, *ranks);
    for (int64_t row = 0; *ranks && row < rows->rows; row++)
        (*ranks)[row] = group->rank;
    return tw_allocated(*ranks);
}
