/* Reductions over a tensor that is held in runs of rows. If the rows are kept, each rank reduces
 * its own. Otherwise each makes partial results for all E outputs, which are combined in one of two
 * ways:
 *
 * - at the destination: every rank receives everyone's, and combines all E;
 * - spread out: a rank receives everyone's for E / ranks outputs, and sends their totals to all.
 *
 * Either way the ranks' partials are combined in one order, by the core's engine. */
#include "ops/reduce/problem.h"
#include "plan.h"
#include "plan/reduction_cost.h"
#include "rows.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static const tw_operation operation = {"distributed reduce", .describe = tw_describe_ranks,
                                       .clear = tw_clear_ranks, .config_keys = "ending"};

typedef struct {
    tw_mpi_plan plan;
    tw_reduce_problem problem; /* this rank's, but with the terms of all */
    tw_ending ending;          /* 0: the rows are kept */
    tw_plan *local, *combine;
    tw_tensor partials; /* in the output's shape */
    tw_tensor gathered; /* [ranks, the outputs that this rank combines] */
    tw_tensor totals;   /* [planes, E]: a logsumexp's state is its value, and a sum of 0 */
    tw_tensor combined; /* this rank's part of those */
} reducer;

static void clear_reducer(tw_mpi_plan *plan) {
    reducer *r = (reducer *)plan;
    tw_plan_free(r->local);
    tw_plan_free(r->combine);
    tw_tensor_free(&r->partials);
    tw_tensor_free(&r->gathered);
    tw_tensor_free(&r->totals);
}

static tw_status take_reduction(const tw_reduction *reduction, tw_reduction *given, reducer *r) {
    TW_REQUIRE(reduction);
    TW_TRY(tw_reduction_at(reduction, 0, given));
    TW_TRY(tw_check_reduction(given, &r->problem));
    if (!given->x->rank)
        return TW_FAIL(TW_ERROR_VALUE, "x has shape (), and no rows to distribute");
    if (given->placement || given->out_placement)
        return TW_FAIL(TW_ERROR_VALUE, "a distributed reduction takes no placements");
    return TW_OK;
}

static tw_status check_uniform(const reducer *r, const tw_reduction *given) {
    const tw_group *g = r->plan.group;
    TW_TRY(tw_check_tensors_uniform(g, given->x, 0, "x"));
    const tw_uniform facts[] = {
        {"the operation", given->op, true},
        {"the axes", (int64_t)given->axes, true},
        {"the output's type", given->out->dtype, true},
        {"the partials' type", r->problem.partials, true},
        {"update", r->problem.update, true},
        {"the scale", isnan(given->scale) ? -1 : tw_bits_of(given->scale), true}};
    return tw_check_uniform(g, facts, TW_COUNT_OF(facts));
}

static double price_combining(const reducer *r, int64_t outputs) {
    const tw_reduce_problem *p = &r->problem;
    const double ranks = r->plan.group->size, size = (double)tw_dtype_size(p->partials);
    const tw_reduce_work work = {
        tw_combine_op(p), p->partials, false,
        (double)outputs,  ranks,       (ranks - 1) * (double)outputs * size};
    return tw_total(tw_price_reduction(&r->plan.network, &work)) + r->plan.network.barrier_cycles;
}

static json_t *choose_ending(reducer *r) {
    const tw_target *network = &r->plan.network;
    const int64_t outputs = r->problem.outputs, share = tw_ceil_div(outputs, network->tiles);
    const double moved = (double)(outputs - share) * (double)tw_dtype_size(r->problem.working);
    const double cycles[] = {price_combining(r, outputs), price_combining(r, share) +
                                                              moved / network->exchange_rate +
                                                              network->barrier_cycles};
    r->ending = tw_choose_ending(&r->plan, cycles[0], cycles[1]);
    return tw_describe_ending(r->ending, cycles);
}

typedef struct {
    int64_t first, count;
} range;

static range combined_by(const reducer *r, int rank) {
    const int64_t outputs = r->problem.outputs, ranks = r->plan.group->size;
    if (r->ending == TW_AT_DESTINATION)
        return (range){0, outputs};
    const int64_t first = tw_share(outputs, ranks, rank);
    return (range){first, tw_share(outputs, ranks, rank + 1) - first};
}

static tw_status create_buffers(reducer *r, const tw_tensor *out) {
    const tw_reduce_problem *p = &r->problem;
    const range own = combined_by(r, r->plan.group->rank);
    const int64_t planes = tw_planes_of(p->op), ranks = r->plan.group->size;
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    TW_TRY(tw_tensor_create(p->partials, out->rank, out->shape, &r->partials));
    TW_TRY(tw_tensor_create(p->partials, 2, (int64_t[]){ranks, own.count}, &r->gathered));
    TW_TRY(tw_tensor_create(p->working, 2, (int64_t[]){planes, p->outputs}, &r->totals));
    for (int64_t i = p->outputs; i < planes * p->outputs; i++)
        tw_set_real(r->totals.data, p->working, i, 0);
    r->combined =
        tw_tensor_view((char *)r->totals.data + own.first * size, p->working, 1, &own.count);
    r->plan.held_bytes += (p->outputs + ranks * own.count) * (int64_t)tw_dtype_size(p->partials) +
                          planes * p->outputs * size;
    return TW_OK;
}

static tw_status add_messages(reducer *r) {
    const tw_group *g = r->plan.group;
    const int64_t partial = (int64_t)tw_dtype_size(r->problem.partials),
                  total = (int64_t)tw_dtype_size(r->problem.working);
    const range own = combined_by(r, g->rank);
    for (int step = 0; step < g->size; step++) {
        const int peer = (g->rank + step) % g->size;
        const range its = combined_by(r, peer);
        TW_TRY(tw_add_peer(&r->plan.exchanges[0], peer,
                           (char *)r->partials.data + its.first * partial, its.count * partial,
                           (char *)r->gathered.data + peer * own.count * partial,
                           own.count * partial));
        if (r->ending == TW_SPREAD_OUT)
            TW_TRY(tw_add_peer(&r->plan.exchanges[1], peer, r->combined.data, own.count * total,
                               (char *)r->totals.data + its.first * total, its.count * total));
    }
    return TW_OK;
}

static tw_status plan_stage(const reducer *r, tw_reduce_op op, uint64_t axes, const tw_tensor *x,
                            const tw_tensor *out, tw_plan **plan) {
    tw_reduction stage = TW_REDUCTION_INIT;
    stage.op = op;
    stage.partials = r->problem.working;
    stage.axes = axes;
    stage.x = x;
    stage.out = out;
    return tw_plan_reduce(&stage, 1, NULL, plan);
}

/* The epilogue is that of one process with all the rows. */
static tw_status plan_combining(reducer *r, const tw_reduction *given, int64_t rows) {
    tw_reduce_problem *p = &r->problem, whole;
    tw_tensor all = tw_rows_like(given->x, given->x->dtype, rows);
    tw_reduction as_one = *given;
    as_one.x = &all;
    TW_TRY(tw_check_reduction(&as_one, &whole));
    p->terms = whole.terms;
    p->scale = whole.scale;
    TW_TRY(create_buffers(r, given->out));
    TW_TRY(add_messages(r));
    TW_TRY(plan_stage(r, tw_local_op(p), p->axes, given->x, &r->partials, &r->local));
    return plan_stage(r, tw_combine_op(p), 1, &r->gathered, &r->combined, &r->combine);
}

static tw_status plan_reduction(reducer *r, const tw_reduction *given) {
    tw_mpi_plan *plan = &r->plan;
    const tw_reduce_problem *p = &r->problem;
    TW_TRY(tw_register_plan(plan));
    TW_TRY(check_uniform(r, given));
    const int64_t rows = tw_prefix_sum(plan->group, given->x->shape[0], NULL);
    const bool combines = tw_is_reduced(p, 0);
    json_t *facts = json_pack("{ss sI ss ss ss}", "op", tw_reduce_op_name(p->op), "rows",
                              (json_int_t)rows, "dtype", tw_dtype_name(p->input), "output",
                              tw_dtype_name(p->output), "partials", tw_dtype_name(p->partials));
    if (combines)
        tw_merge(&facts, choose_ending(r));
    const tw_status status =
        tw_agree(plan->group, combines ? plan_combining(r, given, rows)
                                       : tw_plan_reduce(given, 1, NULL, &r->local));
    if (status != TW_OK) {
        json_decref(facts);
        return status;
    }
    const tw_step steps[] = {{"own rows", NULL, tw_charge_host_plan(plan, r->local), 0},
                             {"exchange partials", &plan->exchanges[0], 0, 0},
                             {"combine", NULL, 0, tw_charge_host_plan(plan, r->combine)},
                             {"share totals", &plan->exchanges[1], 0, 0}};
    const int count = !combines ? 1 : r->ending == TW_SPREAD_OUT ? 4 : 3;
    return tw_price_plan(plan, steps, count, tw_bytes_of(given->x) + tw_bytes_of(given->out),
                         facts);
}

tw_status tw_mpi_plan_reduce(MPI_Comm comm, const tw_reduction *reduction,
                             const tw_mpi_options *options, tw_mpi_plan **out) {
    tw_group *group;
    TW_TRY(tw_group_of(comm, &group));
    tw_mpi_plan *plan = NULL;
    tw_reduction given;
    tw_status status =
        out ? tw_create_mpi_plan(sizeof(reducer), group, &operation, clear_reducer, options, &plan)
            : TW_FAIL(TW_ERROR_VALUE, "out is NULL");
    if (status == TW_OK)
        status = take_reduction(reduction, &given, (reducer *)plan);
    status = tw_begin(group, status, TW_PLANNING_REDUCTION, 0);
    if (status == TW_OK)
        status = plan_reduction((reducer *)plan, &given);
    if (status == TW_OK)
        *out = plan;
    else
        tw_mpi_plan_free(plan);
    return status;
}

static tw_status check_call(const reducer *r, const tw_tensor *x, const tw_tensor *out) {
    TW_TRY(tw_check_mpi_plan(&r->plan, &operation));
    TW_TRY(tw_check_same_layout(&r->problem, x, out));
    TW_TRY(tw_check_input(x, "x"));
    TW_TRY(tw_check_output(out, "the output"));
    return tw_check_apart(out, "the output", x, "x");
}

/* As in a product, a rank that has failed still sends and receives. */
static tw_status reduce_and_exchange(const reducer *r, const tw_tensor *x,
                                     const tw_run_options *run) {
    const tw_exchange *exchanges = r->plan.exchanges;
    tw_status status = tw_run_reduce(r->local, x, &r->partials, run);
    tw_start_exchange(&exchanges[0]);
    tw_wait_exchange(&exchanges[0]);
    if (status == TW_OK)
        status = tw_run_reduce(r->combine, &r->gathered, &r->combined, run);
    tw_start_exchange(&exchanges[1]);
    tw_wait_exchange(&exchanges[1]);
    return status;
}

static void store_totals(const reducer *r, const tw_tensor *out) {
    const tw_lines lines = tw_lines_of(out);
    const int64_t size = (int64_t)tw_dtype_size(r->problem.working);
    for (int64_t line = 0; line < lines.count; line++)
        tw_reduce_epilogue(&r->problem, r->local->schedule->target.isa,
                           (char *)r->totals.data + line * lines.length * size,
                           r->problem.outputs * size, lines.length, tw_line_at(out, line),
                           lines.stride);
}

tw_status tw_mpi_run_reduce(tw_mpi_plan *plan, const tw_tensor *x, const tw_tensor *out,
                            const tw_run_options *run) {
    TW_REQUIRE(plan);
    const reducer *r = (const reducer *)plan;
    TW_TRY(tw_begin(plan->group, check_call(r, x, out), TW_RUNNING, plan->number));
    if (!r->ending)
        return tw_agree(plan->group, tw_run_reduce(r->local, x, out, run));
    TW_TRY(tw_agree(plan->group, reduce_and_exchange(r, x, run)));
    store_totals(r, out);
    return TW_OK;
}
