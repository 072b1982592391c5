#include "plan.h"

#include "plan/load.h"

typedef struct {
    tw_schedule schedule;
    json_t *facts;
} ranks_schedule;

json_t *tw_describe_ranks(const tw_schedule *schedule) {
    return json_deep_copy(((const ranks_schedule *)schedule)->facts);
}

void tw_clear_ranks(tw_schedule *schedule) {
    json_decref(((ranks_schedule *)schedule)->facts);
}

static tw_status take_options(tw_mpi_options *options, const tw_mpi_options *given) {
    *options = (tw_mpi_options)TW_MPI_OPTIONS_INIT;
    TW_TRY(tw_take_options(options, given, "options"));
    if ((unsigned)options->ending > TW_SPREAD_OUT)
        return TW_FAIL(TW_ERROR_VALUE, "ending: %d is no tw_ending", (int)options->ending);
    if (options->message_bytes < 0 || options->message_bytes > TW_MPI_MAX_MESSAGE_BYTES)
        return TW_FAIL(TW_ERROR_VALUE, "message_bytes is %" PRId64 ", outside 1 to %d",
                       options->message_bytes, TW_MPI_MAX_MESSAGE_BYTES);
    if (!options->message_bytes)
        options->message_bytes = TW_MPI_MAX_MESSAGE_BYTES;
    return TW_OK;
}

tw_status tw_create_mpi_plan(size_t bytes, tw_group *group, const tw_operation *operation,
                             void (*clear)(tw_mpi_plan *plan), const tw_mpi_options *options,
                             tw_mpi_plan **out) {
    tw_mpi_plan *plan = *out = tw_allocate_zeros(1, bytes);
    if (!plan)
        return TW_ERROR_MEMORY;
    plan->group = tw_retain(group);
    plan->operation = operation;
    plan->clear = clear;
    TW_TRY(take_options(&plan->options, options));
    plan->network = plan->options.network ? *plan->options.network : tw_cluster_target();
    for (int hop = 0; hop < TW_MOST_HOPS; hop++)
        plan->exchanges[hop] =
            (tw_exchange){.group = group, .most_bytes = plan->options.message_bytes};
    return TW_OK;
}

/* Ranks that had different networks would choose different endings, so rank 0's counts. */
tw_status tw_register_plan(tw_mpi_plan *plan) {
    plan->number = ++plan->group->handles;
    MPI_Bcast(&plan->network, sizeof plan->network, MPI_BYTE, 0, plan->group->comm);
    plan->network.tiles = plan->group->size;
    const tw_uniform facts[] = {{"the ending", plan->options.ending, true},
                                {"message_bytes", plan->options.message_bytes, false}};
    return tw_check_uniform(plan->group, facts, TW_COUNT_OF(facts));
}

void tw_mpi_plan_free(tw_mpi_plan *plan) {
    if (!plan)
        return;
    for (int hop = 0; hop < TW_MOST_HOPS; hop++)
        tw_clear_exchange(&plan->exchanges[hop]);
    plan->clear(plan);
    tw_plan_free(plan->priced);
    tw_release(plan->group);
    free(plan);
}

tw_status tw_check_mpi_plan(const tw_mpi_plan *plan, const tw_operation *operation) {
    return tw_check_plan(plan->priced, operation);
}

tw_status tw_mpi_plan_describe(const tw_mpi_plan *plan, tw_notation notation, char **out) {
    TW_REQUIRE(plan);
    return tw_plan_describe(plan->priced, notation, out);
}

double tw_charge_host_plan(tw_mpi_plan *plan, const tw_plan *host) {
    if (!host)
        return 0;
    const tw_schedule *s = host->schedule;
    plan->held_bytes += s->own_bytes + s->shared_bytes + s->value_bytes;
    return tw_total(tw_schedule_load(s).cycles) * plan->network.hertz / s->target.hertz;
}

tw_ending tw_choose_ending(const tw_mpi_plan *plan, double at_destination, double spread_out) {
    return plan->options.ending          ? plan->options.ending
           : spread_out < at_destination ? TW_SPREAD_OUT
                                         : TW_AT_DESTINATION;
}

json_t *tw_describe_ending(tw_ending ending, const double cycles[2]) {
    return json_pack("{ss s{sI sI}}", "ending", tw_ending_name(ending), "ending_cycles",
                     tw_ending_name(TW_AT_DESTINATION), tw_whole(cycles[0]),
                     tw_ending_name(TW_SPREAD_OUT), tw_whole(cycles[1]));
}

/* Only the part of an exchange that outlasts the work beside it is charged. */
static tw_task task_of(const tw_mpi_plan *plan, const tw_step *step, int64_t operand_bytes) {
    const tw_exchange *x = step->exchange;
    const double bytes = x ? (double)tw_max(x->sent_bytes, x->received_bytes) : 0;
    return (tw_task){
        .tile = plan->group->rank,
        .cycles = {fmax(0, bytes / plan->network.exchange_rate - step->compute - step->reduce),
                   step->compute, step->reduce},
        .exchange_bytes = x ? x->received_bytes : 0,
        .held_bytes = plan->held_bytes + operand_bytes};
}

static tw_status add_stage(tw_schedule *s, const char *name, const tw_task *tasks, int count) {
    TW_TRY(tw_add_stage(s, name));
    for (int i = 0; i < count; i++)
        TW_TRY(tw_add_task(s, tasks[i]));
    return TW_OK;
}

/* `sent` is scratch for one number a rank. */
static json_t *describe_traffic(const tw_mpi_plan *plan, int64_t *sent) {
    const tw_group *g = plan->group;
    int64_t messages = 0, bytes = 0;
    for (int hop = 0; hop < TW_MOST_HOPS; hop++) {
        messages += plan->exchanges[hop].sends.count;
        bytes += plan->exchanges[hop].sent_bytes;
    }
    MPI_Allgather(&bytes, 1, MPI_INT64_T, sent, 1, MPI_INT64_T, g->comm);
    json_t *list = json_array();
    for (int rank = 0; rank < g->size; rank++)
        tw_append(&list, json_integer(sent[rank]));
    return json_pack("{si sI so}", "ranks", g->size, "messages",
                     (json_int_t)tw_prefix_sum(g, messages, NULL), "sent_bytes", list);
}

tw_status tw_price_plan(tw_mpi_plan *plan, const tw_step *steps, int count, int64_t operand_bytes,
                        json_t *facts) {
    const tw_group *g = plan->group;
    ranks_schedule *s = tw_schedule_create(sizeof *s, plan->operation, &plan->network);
    tw_task *tasks = tw_allocate(g->size, sizeof *tasks);
    int64_t *sent = tw_allocate(g->size, sizeof *sent);
    plan->priced = s ? tw_plan_create(sizeof(tw_plan), &s->schedule) : NULL;
    tw_status status = tw_agree(g, tw_allocated(plan->priced && tasks && sent));
    for (int i = 0; status == TW_OK && i < count; i++) {
        const tw_task own = task_of(plan, &steps[i], operand_bytes);
        MPI_Allgather(&own, sizeof own, MPI_BYTE, tasks, sizeof own, MPI_BYTE, g->comm);
        status = tw_agree(g, add_stage(&s->schedule, steps[i].name, tasks, g->size));
    }
    if (status == TW_OK) {
        tw_merge(&facts, describe_traffic(plan, sent));
        s->facts = json_incref(facts);
        s->schedule.own_bytes = tw_prefix_sum(g, plan->held_bytes, NULL);
    }
    json_decref(facts);
    tw_release(s);
    free(tasks);
    free(sent);
    return status;
}
