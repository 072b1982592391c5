/* What distributed plans share. Each has one or two exchanges, and is priced as an ordinary
 * schedule whose tiles are the ranks, so the core's code reports and draws it. An operation keeps
 * the rest in a struct that begins with the plan. */
#ifndef TW_MPI_PLAN_H
#define TW_MPI_PLAN_H

#include "exchange.h"
#include "plan/schedule.h"

enum { TW_MOST_HOPS = 2 };

struct tw_mpi_plan {
    tw_group *group;
    int64_t number;
    const tw_operation *operation;
    void (*clear)(tw_mpi_plan *plan); /* releases the operation's own members */
    tw_mpi_options options;           /* its pointers last only while planning */
    tw_target network;
    tw_exchange exchanges[TW_MOST_HOPS];
    int64_t held_bytes; /* on this rank, in host plans and buffers */
    tw_plan *priced;
};

/* The `describe` and `clear` of an operation here. */
json_t *tw_describe_ranks(const tw_schedule *schedule);
void tw_clear_ranks(tw_schedule *schedule);

/* Not collective. `*out` starts as NULL, and becomes a plan at the start of `bytes` zeroed bytes.
 * Free it whether or not this fails. */
tw_status tw_create_mpi_plan(size_t bytes, tw_group *group, const tw_operation *operation,
                             void (*clear)(tw_mpi_plan *plan), const tw_mpi_options *options,
                             tw_mpi_plan **out);

/* Numbers the plan, once the ranks have agreed that each has one, with the same options. */
tw_status tw_register_plan(tw_mpi_plan *plan);

/* Not collective. */
tw_status tw_check_mpi_plan(const tw_mpi_plan *plan, const tw_operation *operation);

/* Counts a host plan among what the rank holds, and gives its time in the network's cycles. NULL
 * takes none. */
double tw_charge_host_plan(tw_mpi_plan *plan, const tw_plan *host);

/* One rank's share of a stage: it computes while the messages of an exchange, if any, arrive. */
typedef struct {
    const char *name;
    const tw_exchange *exchange;
    double compute, reduce;
} tw_step;

/* Gathers the ranks' steps into the plan's schedule. It takes ownership of `facts`, which open the
 * report, and are the same on every rank. `operand_bytes` is what this rank's dense operands take.
 */
tw_status tw_price_plan(tw_mpi_plan *plan, const tw_step *steps, int count, int64_t operand_bytes,
                        json_t *facts);

/* The ending that was asked for, or else the cheaper, given the cycles of each. */
tw_ending tw_choose_ending(const tw_mpi_plan *plan, double at_destination, double spread_out);

/* For reports. */
json_t *tw_describe_ending(tw_ending ending, const double cycles[2]);

#endif
