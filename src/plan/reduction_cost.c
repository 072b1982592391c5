#include "plan/reduction_cost.h"

/* What a term costs, in additions. */
static double term_weight(tw_reduce_op op) {
    return op == TW_LOGSUMEXP ? 16 : op == TW_MIN || op == TW_MAX || op == TW_SUM_SQUARES ? 2 : 1;
}

bool tw_has_figures(const tw_target *target, tw_reduce_op op, tw_dtype dtype) {
    return tw_prices_instructions(target) ||
           ((op == TW_SUM || op == TW_MEAN) && (dtype == TW_F32 || dtype == TW_F16));
}

/* The busiest worker's share of the outputs, in whole vectors. An update reads one more term. */
static double compute_cycles(const tw_target *target, const tw_reduce_work *work) {
    const double size = (double)tw_dtype_size(work->dtype), workers = (double)target->workers;
    const double terms = (work->terms + work->update) * term_weight(work->op);
    if (!tw_has_figures(target, work->op, work->dtype))
        return tw_half_peak_cycles(target, work->dtype, work->outputs * terms);
    const double vectors =
        ceil(ceil(work->outputs / workers) * size / (double)target->vector_bytes);
    const tw_sum_costs *sum = &target->sum;
    return workers * (sum->setup +
                      vectors * (terms * sum->term + (size == 2 ? sum->vector_f16 : sum->vector)));
}

tw_cycles tw_price_reduction(const tw_target *target, const tw_reduce_work *work) {
    return (tw_cycles){.exchange = work->foreign_bytes / target->exchange_rate,
                       .compute = compute_cycles(target, work)};
}

double tw_price_reading(const tw_target *target, double bytes, double footprint) {
    return bytes * (1 / tw_level_for(target, footprint)->rate - 1 / target->level[0].rate);
}
