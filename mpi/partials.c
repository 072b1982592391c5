/* The reduction of the transposed product's partial rows. A rank computes one for each column of
 * its halo. With the ending at the destination, they go straight to the column's owner. Spread out,
 * they go first to an adder, rank id % ranks, which sends the owner one sum. That is faster where a
 * few owners would receive most of them. Both are routed, and the reduction model prices the
 * busiest rank of each. */
#include "ids.h"
#include "plan/reduction_cost.h"
#include "product.h"
#include "rows.h"

typedef struct {
    tw_route to_adders, to_owners;
    int32_t *ids, *owners; /* of the partials that come to this adder */
    tw_array sums;         /* their distinct ids */
    int64_t *into;         /* each partial's sum */
    int32_t *summed_ids;   /* of the sums that come to this owner */
} two_hop;

static tw_status route_to_adders(const tw_mpi_matrix *a, two_hop *d) {
    const tw_group *g = a->group;
    int32_t *adders = tw_allocate(a->halo.leaving, sizeof *adders);
    for (int64_t i = 0; adders && i < a->halo.leaving; i++)
        adders[i] = a->halo_ids[i] % g->size;
    const tw_status status =
        tw_make_route(g, tw_allocated(adders), adders, a->halo.leaving, &d->to_adders);
    free(adders);
    TW_TRY(status);
    TW_TRY(tw_route_ints(g, &d->to_adders, false, a->halo_ids, &d->ids));
    return tw_route_ints(g, &d->to_adders, false, a->halo_owners, &d->owners);
}

static tw_status route_to_owners(const tw_group *g, two_hop *d) {
    const int64_t partials = d->to_adders.arriving;
    if (tw_distinct_ids(d->ids, partials, &d->sums) == TW_OK)
        d->into = tw_lower_bounds(d->sums.items, d->sums.count, d->ids, partials);
    int32_t *owners = d->into ? tw_allocate(d->sums.count, sizeof *owners) : NULL;
    for (int64_t i = 0; owners && i < partials; i++)
        owners[d->into[i]] = d->owners[i];
    const tw_status status =
        tw_make_route(g, tw_allocated(owners), owners, d->sums.count, &d->to_owners);
    free(owners);
    TW_TRY(status);
    return tw_route_ints(g, &d->to_owners, false, d->sums.items, &d->summed_ids);
}

/* The busiest rank's cycles, and a barrier, for a route's rows to be added into `sums` rows. */
static double price_hop(const tw_mpi_product *p, const tw_route *route, int64_t sums, bool update) {
    const tw_group *g = p->plan.group;
    const int64_t kept = route->from[g->rank + 1] - route->from[g->rank];
    const double n = p->c.rank > 1 ? (double)p->c.shape[1] : 1;
    const double moved = (double)(tw_max(route->leaving, route->arriving) - kept);
    const tw_reduce_work work = {TW_SUM,
                                 p->working,
                                 update,
                                 n * (double)sums,
                                 (double)route->arriving / (double)tw_max(sums, 1),
                                 moved * n * (double)tw_dtype_size(p->working)};
    double cycles = tw_total(tw_price_reduction(&p->plan.network, &work));
    MPI_Allreduce(MPI_IN_PLACE, &cycles, 1, MPI_DOUBLE, MPI_MAX, g->comm);
    return cycles + p->plan.network.barrier_cycles;
}

/* A hop whose rows are the product of `matrix` with `operand`. */
static tw_status add_hop(tw_mpi_product *p, const tw_route *route, const tw_sparse *matrix,
                         const tw_tensor *operand) {
    tw_hop *hop = &p->hops[p->hop_count];
    TW_TRY(tw_add_hop(p, route, false, p->working));
    return tw_plan_rows(matrix, route->order, operand, &hop->out, p->plan.options.host, &hop->make);
}

static tw_status plan_two_hops(tw_mpi_product *p, const tw_mpi_share *owned, const two_hop *d,
                               const tw_sparse *transposed, tw_sparse **far) {
    TW_TRY(add_hop(p, &d->to_adders, transposed, &p->b));
    tw_sparse *adding;
    TW_TRY(tw_scatter_add_matrix(d->into, d->to_adders.arriving, d->sums.count, &adding));
    tw_status status = add_hop(p, &d->to_owners, adding, &p->hops[0].in);
    tw_sparse_free(adding);
    TW_TRY(status);
    int64_t *into = tw_lower_bounds(owned->ids, owned->held, d->summed_ids, d->to_owners.arriving);
    status = into ? tw_scatter_add_matrix(into, d->to_owners.arriving, owned->held, far)
                  : TW_ERROR_MEMORY;
    free(into);
    return status;
}

static tw_status choose(tw_mpi_product *p, const tw_mpi_matrix *a, two_hop *d, tw_sparse **far) {
    TW_TRY(route_to_adders(a, d));
    TW_TRY(route_to_owners(a->group, d));
    const int64_t shared =
        d->to_owners.arriving; /* the owned columns that others have partials of */
    p->ending_cycles[0] = price_hop(p, &a->halo, shared, true);
    p->ending_cycles[1] = price_hop(p, &d->to_adders, d->sums.count, false);
    p->ending_cycles[1] += price_hop(p, &d->to_owners, shared, true);
    p->ending = tw_choose_ending(&p->plan, p->ending_cycles[0], p->ending_cycles[1]);

    const tw_mpi_share *owned = &a->axis[TW_MPI_COLUMNS].share;
    const tw_sparse transposed = {a->off_diagonal->csr, true};
    if (p->ending == TW_SPREAD_OUT)
        return plan_two_hops(p, owned, d, &transposed, far);
    TW_TRY(add_hop(p, &a->halo, &transposed, &p->b));
    return tw_scatter_add_matrix(a->send_list, a->halo.arriving, owned->held, far);
}

tw_status tw_plan_partials(tw_mpi_product *p, const tw_mpi_matrix *a, tw_sparse **far) {
    two_hop d = {0};
    const tw_status status = choose(p, a, &d, far);
    tw_clear_route(&d.to_adders);
    tw_clear_route(&d.to_owners);
    free(d.ids);
    free(d.owners);
    free(d.sums.items);
    free(d.into);
    free(d.summed_ids);
    return status;
}
