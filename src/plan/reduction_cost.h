/* What a reduction costs. Nothing else prices one. */
#ifndef TW_PLAN_REDUCTION_COST_H
#define TW_PLAN_REDUCTION_COST_H

#include "plan/schedule.h"

/* One tile's share: `outputs` results of `terms` terms each. */
typedef struct {
    tw_reduce_op op;
    tw_dtype dtype; /* of the terms */
    bool update;
    double outputs, terms;
    double foreign_bytes; /* of the terms, those that other tiles hold */
} tw_reduce_work;

/* Exchange and compute, without the barrier. */
tw_cycles tw_price_reduction(const tw_target *target, const tw_reduce_work *work);

/* The cycles to read `bytes` through the caches of a tile that reads `footprint` bytes in all. */
double tw_price_reading(const tw_target *target, double bytes, double footprint);

/* False where a kernel is priced at half the target's peak. */
bool tw_has_figures(const tw_target *target, tw_reduce_op op, tw_dtype dtype);

#endif
