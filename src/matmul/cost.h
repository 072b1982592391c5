/* The cost model of a product. The search prices estimated work with it, and the schedule's tasks
 * are priced on exact counts. */
#ifndef TW_MATMUL_COST_H
#define TW_MATMUL_COST_H

#include "matmul/problem.h"
#include "matmul/work.h"
#include "plan/schedule.h"

typedef struct {
    const tw_matmul_problem *problem;
    const tw_survey *survey;
    const tw_target *target;
    double most_bytes; /* that a tile may hold */
} tw_matmul_model;

/* Cycles, by what they are spent on. */
typedef struct {
    double fetch_b, fetch_values, kernel, clear, place; /* in multiplying */
    double exchange_partials, add_partials, barriers;
} tw_breakdown;

tw_cycles tw_cycles_of(const tw_breakdown *cost);
void tw_add_cost(tw_breakdown *sum, const tw_breakdown *cost, double times);

/* One part's work on a slice of `columns`. If the kernel's instructions alone pass `limit`, the
 * rest may be left out. A tile without caches keeps its values from the first pass on. */
typedef struct {
    const tw_choice *choice;
    const tw_work *work;
    int64_t columns;
    bool first_pass;
} tw_matmul_task;

tw_breakdown tw_price_multiplying(const tw_matmul_model *model, const tw_matmul_task *task,
                                  double limit);
tw_breakdown tw_price_adding(const tw_matmul_model *model, const tw_matmul_task *task);

/* The first of those on a core with caches, and the kernel alone on any core. */
tw_breakdown tw_price_on_core(const tw_matmul_model *model, const tw_matmul_task *task,
                              double limit);

/* Whether the target has no figures for the kernel, which is then priced at half its peak. */
bool tw_lacks_figures(const tw_matmul_model *model);

/* Whether a sweep's rows are better sorted by length than left in order. */
bool tw_sorting_pays(const tw_matmul_model *model, const tw_choice *choice);

/* Whether the operands are far enough for prefetching to repay the loads that it takes. */
bool tw_prefetching_pays(const tw_matmul_model *model, const tw_choice *choice);

#endif
