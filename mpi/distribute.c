/* From the callers' runs to a distributed matrix. Rows are assigned to ranks, and migrate. Columns
 * get owners by a rendezvous: each rank requests the columns that its rows use from their directory
 * ranks, those whose runs they are in. A directory rank picks an owner for each column and tells
 * the requesters, which then register with that owner. No array is as long as a whole axis. */

#include "assign.h"
#include "base/random.h"
#include "ids.h"
#include "matrix.h"
#include "tensor/element.h"

typedef struct {
    tw_mpi_matrix *a;
    tw_mpi_matrix_options options;
    const tw_csr *given;
    int32_t *row_ranks, *column_ranks; /* for the caller's runs */
    int32_t *run_ends;                 /* of each rank's run of the columns */
    tw_sparse *held;                   /* the migrated rows, with global column ids */
    tw_array needed;                   /* the distinct ids among those */
    tw_route requests;                 /* of those ids, to their directory ranks */
    int32_t *requested;                /* the ids that other ranks requested here */
    int32_t *owners;                   /* of the needed columns */
} work;

static tw_status take_arguments(const tw_sparse *rows, const tw_mpi_matrix_options *options,
                                tw_mpi_matrix **out, work *w) {
    TW_REQUIRE(rows);
    TW_REQUIRE(out);
    TW_TRY(tw_take_options(&w->options, options, "options"));
    TW_TRY(tw_check_method(&w->options));
    if (w->options.columns < -1 || w->options.columns > tw_sparse_columns(rows))
        return TW_FAIL(TW_ERROR_VALUE, "a run of %" PRId64 " columns is no part of %" PRId64,
                       w->options.columns, tw_sparse_columns(rows));
    w->given = tw_sparse_by_rows(rows, false);
    w->a = tw_allocate_zeros(1, sizeof *w->a);
    return w->given && w->a ? TW_OK : tw_null_status();
}

static tw_status check_uniform(const work *w) {
    const tw_uniform facts[] = {
        {"the matrix's number of columns", w->given->pattern->columns, false},
        {"the matrix's type", w->given->dtype, true},
        {"how to partition", tw_method_of(&w->options), true},
        {"conformal", !!w->options.conformal, true},
        {"the imbalance", tw_bits_of(w->options.imbalance), true},
        {"the seed", (int64_t)w->options.seed, true}};
    return tw_check_uniform(w->a->group, facts, TW_COUNT_OF(facts));
}

static tw_status check_conformal(const tw_mpi_share *rows, const tw_mpi_share *columns) {
    if (rows->length != columns->length)
        return TW_FAIL(TW_ERROR_VALUE,
                       "a conformal matrix must be square, not %" PRId64 " x %" PRId64,
                       rows->length, columns->length);
    if (rows->given != columns->given)
        return TW_FAIL(TW_ERROR_VALUE,
                       "a conformal matrix has the same runs of rows and columns, not %" PRId64
                       " and %" PRId64,
                       rows->given, columns->given);
    return TW_OK;
}

static tw_status measure_runs(work *w) {
    const tw_group *g = w->a->group;
    tw_mpi_share *rows = &w->a->axis[TW_MPI_ROWS].share,
                 *columns = &w->a->axis[TW_MPI_COLUMNS].share;
    const int64_t k = w->given->pattern->columns;
    rows->given = w->given->pattern->rows;
    rows->length = tw_prefix_sum(g, rows->given, &rows->first);
    TW_TRY(tw_check_dimensions(rows->length, k));
    columns->given = w->options.columns >= 0 ? w->options.columns
                     : rows->length == k
                         ? rows->given
                         : tw_share(k, g->size, g->rank + 1) - tw_share(k, g->size, g->rank);
    columns->length = tw_prefix_sum(g, columns->given, &columns->first);
    if (columns->length != k)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the ranks' runs add up to %" PRId64 " columns, but the matrix has %" PRId64,
                       columns->length, k);
    w->run_ends = tw_allocate(g->size, sizeof *w->run_ends);
    TW_TRY(tw_agree(g, !w->run_ends           ? TW_ERROR_MEMORY
                       : w->options.conformal ? check_conformal(rows, columns)
                                              : TW_OK));
    MPI_Allgather(&(int32_t){(int32_t)(columns->first + columns->given)}, 1, MPI_INT32_T,
                  w->run_ends, 1, MPI_INT32_T, g->comm);
    return TW_OK;
}

/* Builds an axis's route, and tells each rank which ids it holds. */
static tw_status spread(const tw_group *g, tw_status status, const int32_t *ranks, tw_axis_map *s) {
    TW_TRY(tw_make_route(g, status, ranks, s->share.given, &s->route));
    int32_t *run = tw_allocate(s->share.given, sizeof *run), *ids;
    for (int64_t i = 0; run && i < s->share.given; i++)
        run[i] = (int32_t)(s->share.first + i);
    status = tw_route_ints(g, &s->route, false, run, &ids);
    s->share.held = s->route.arriving;
    s->share.ids = ids;
    free(run);
    return status;
}

static tw_status move_array(const tw_group *g, const tw_route *route, tw_dtype dtype,
                            const void *from, void *to) {
    const tw_tensor leaving = tw_tensor_view(from, dtype, 1, &route->leaving),
                    arriving = tw_tensor_view(to, dtype, 1, &route->arriving);
    return tw_move_rows(g, TW_OK, route, false, &leaving, &arriving);
}

/* `entries` is the entries' route. `lengths` is scratch for the lengths of the caller's rows. */
static tw_status move_entries(work *w, const tw_route *entries, int64_t *lengths) {
    const tw_group *g = w->a->group;
    const tw_route *rows = &w->a->axis[TW_MPI_ROWS].route;
    const tw_pattern *from = w->given->pattern;
    const tw_dtype dtype = w->given->dtype;
    TW_TRY(tw_agree(
        g, tw_sparse_create(rows->arriving, from->columns, entries->arriving, dtype, &w->held)));
    const tw_pattern *to = w->held->csr->pattern;
    for (int64_t row = 0; row < from->rows; row++)
        lengths[row] = from->pointers[row + 1] - from->pointers[row];
    TW_TRY(move_array(g, rows, TW_I64, lengths, to->pointers + 1));
    for (int64_t row = 0; row < to->rows; row++)
        to->pointers[row + 1] += to->pointers[row];
    TW_TRY(move_array(g, entries, TW_I32, from->indices, to->indices));
    return move_array(g, entries, dtype, w->given->values, w->held->csr->values);
}

static tw_status migrate(work *w) {
    const tw_pattern *from = w->given->pattern;
    int32_t *ranks = tw_allocate(from->entries, sizeof *ranks);
    int64_t *lengths = tw_allocate(from->rows, sizeof *lengths);
    for (int64_t row = 0; ranks && row < from->rows; row++)
        for (int64_t entry = from->pointers[row]; entry < from->pointers[row + 1]; entry++)
            ranks[entry] = w->row_ranks[row];
    tw_route entries = {0};
    tw_status status =
        tw_make_route(w->a->group, tw_allocated(ranks && lengths), ranks, from->entries, &entries);
    free(ranks);
    if (status == TW_OK)
        status = move_entries(w, &entries, lengths);
    tw_clear_route(&entries);
    free(lengths);
    return status;
}

static tw_status request_columns(work *w) {
    const tw_group *g = w->a->group;
    const tw_pattern *held = w->held->csr->pattern;
    const tw_status sorted = tw_distinct_ids(held->indices, held->entries, &w->needed);
    const int32_t *needed = w->needed.items;
    int32_t *directories =
        sorted == TW_OK ? tw_allocate(w->needed.count, sizeof *directories) : NULL;
    for (int64_t i = 0; directories && i < w->needed.count; i++)
        directories[i] = (int32_t)tw_lower_bound(w->run_ends, g->size, needed[i] + INT64_C(1));
    const tw_status status =
        tw_make_route(g, tw_allocated(directories), directories, w->needed.count, &w->requests);
    free(directories);
    TW_TRY(status);
    return tw_route_ints(g, &w->requests, false, needed, &w->requested);
}

/* The requester with the highest hash owns a column, which balances what the ranks own and send. */
static uint64_t priority_of(int32_t id, int32_t rank) {
    return tw_mix((uint64_t)id << 32 | (uint64_t)rank);
}

/* A column that no rank requests stays on its directory rank. */
static void pick_owners(const work *w, int32_t *owners) {
    const tw_group *g = w->a->group;
    const tw_mpi_share *run = &w->a->axis[TW_MPI_COLUMNS].share;
    for (int64_t i = 0; i < run->given; i++)
        owners[i] = w->options.conformal ? w->row_ranks[i] : -1;
    for (int rank = 0; !w->options.conformal && !w->options.keep_runs && rank < g->size; rank++) {
        for (int64_t i = w->requests.from[rank]; i < w->requests.from[rank + 1]; i++) {
            int32_t *owner = &owners[w->requested[i] - run->first];
            if (*owner < 0 ||
                priority_of(w->requested[i], rank) > priority_of(w->requested[i], *owner))
                *owner = rank;
        }
    }
    for (int64_t i = 0; i < run->given; i++)
        owners[i] = owners[i] < 0 ? g->rank : owners[i];
}

static tw_status assign_columns(work *w) {
    const tw_group *g = w->a->group;
    tw_axis_map *columns = &w->a->axis[TW_MPI_COLUMNS];
    w->column_ranks = tw_allocate(columns->share.given, sizeof *w->column_ranks);
    TW_TRY(tw_agree(g, tw_allocated(w->column_ranks)));
    pick_owners(w, w->column_ranks);
    TW_TRY(spread(g, TW_OK, w->column_ranks, columns));
    for (int64_t i = 0; i < w->requests.arriving;
         i++) /* each request is overwritten by its answer */
        w->requested[i] = w->column_ranks[w->requested[i] - columns->share.first];
    return tw_route_ints(g, &w->requests, true, w->requested, &w->owners);
}

/* Renumbers the held rows' columns: an owned one from 0, and one of the halo as ~0, ~1 and so on.
 */
static tw_status renumber(work *w, int64_t *halo) {
    tw_mpi_matrix *a = w->a;
    const tw_mpi_share *owned = &a->axis[TW_MPI_COLUMNS].share;
    const int32_t *needed = w->needed.items;
    int64_t count = 0;
    for (int64_t i = 0; i < w->needed.count; i++)
        count += w->owners[i] != a->group->rank;
    a->halo_ids = tw_allocate(count, sizeof *a->halo_ids);
    a->halo_owners = tw_allocate(count, sizeof *a->halo_owners);
    if (!a->halo_ids || !a->halo_owners)
        return TW_ERROR_MEMORY;
    int32_t *numbers = w->owners;
    for (int64_t i = 0; i < w->needed.count; i++) {
        if (w->owners[i] == a->group->rank) {
            numbers[i] = (int32_t)tw_lower_bound(owned->ids, owned->held, needed[i]);
        } else {
            a->halo_ids[*halo] = needed[i];
            a->halo_owners[*halo] = w->owners[i];
            numbers[i] = (int32_t) ~(*halo)++;
        }
    }
    const tw_pattern *held = w->held->csr->pattern;
    for (int64_t entry = 0; entry < held->entries; entry++)
        held->indices[entry] =
            numbers[tw_lower_bound(needed, w->needed.count, held->indices[entry])];
    return TW_OK;
}

/* The diagonal block (entries in owned columns), or the off-diagonal one. */
static tw_status extract_block(const tw_csr *held, bool off_diagonal, int64_t columns,
                               tw_sparse **out) {
    const tw_pattern *from = held->pattern;
    int64_t entries = 0;
    for (int64_t entry = 0; entry < from->entries; entry++)
        entries += (from->indices[entry] < 0) == off_diagonal;
    TW_TRY(tw_sparse_create(from->rows, columns, entries, held->dtype, out));
    const tw_csr *to = (*out)->csr;
    for (int64_t row = 0, place = 0; row < from->rows; to->pattern->pointers[++row] = place) {
        for (int64_t entry = from->pointers[row]; entry < from->pointers[row + 1]; entry++) {
            if ((from->indices[entry] < 0) != off_diagonal)
                continue;
            to->pattern->indices[place] =
                off_diagonal ? ~from->indices[entry] : from->indices[entry];
            tw_set_real(to->values, held->dtype, place++,
                        tw_get_real(held->values, held->dtype, entry));
        }
    }
    return TW_OK;
}

static tw_status find_halo(work *w) {
    tw_mpi_matrix *a = w->a;
    const tw_mpi_share *owned = &a->axis[TW_MPI_COLUMNS].share;
    int64_t halo = 0;
    tw_status status = renumber(w, &halo);
    if (status == TW_OK)
        status = extract_block(w->held->csr, false, owned->held, &a->own);
    if (status == TW_OK)
        status = extract_block(w->held->csr, true, halo, &a->off_diagonal);
    TW_TRY(tw_make_route(a->group, status, a->halo_owners, halo, &a->halo));
    int32_t *asked;
    TW_TRY(tw_route_ints(a->group, &a->halo, false, a->halo_ids, &asked));
    a->send_list = tw_lower_bounds(owned->ids, owned->held, asked, a->halo.arriving);
    free(asked);
    return tw_agree(a->group, tw_allocated(a->send_list));
}

static tw_status distribute(MPI_Comm comm, tw_group *group, work *w) {
    tw_axis_map *rows = &w->a->axis[TW_MPI_ROWS];
    w->a->group = tw_retain(group);
    w->a->number = ++group->handles;
    w->a->partitioner = tw_method_name(tw_method_of(&w->options));
    TW_TRY(check_uniform(w));
    TW_TRY(measure_runs(w));
    const tw_status assigned = tw_assign_rows(comm, group, w->given->pattern, rows->share.first,
                                              &w->options, &w->row_ranks);
    TW_TRY(spread(group, assigned, w->row_ranks, rows));
    TW_TRY(migrate(w));
    TW_TRY(request_columns(w));
    TW_TRY(assign_columns(w));
    return find_halo(w);
}

tw_status tw_mpi_distribute(MPI_Comm comm, const tw_sparse *rows,
                            const tw_mpi_matrix_options *options, tw_mpi_matrix **out) {
    tw_group *group;
    TW_TRY(tw_group_of(comm, &group));
    work w = {.options = TW_MPI_MATRIX_OPTIONS_INIT};
    tw_status status = tw_begin(group, take_arguments(rows, options, out, &w), TW_DISTRIBUTING, 0);
    if (status == TW_OK)
        status = distribute(comm, group, &w);
    if (status == TW_OK)
        *out = w.a;
    else
        tw_mpi_matrix_free(w.a);
    free(w.row_ranks);
    free(w.column_ranks);
    free(w.run_ends);
    tw_sparse_free(w.held);
    free(w.needed.items);
    tw_clear_route(&w.requests);
    free(w.requested);
    free(w.owners);
    return status;
}
