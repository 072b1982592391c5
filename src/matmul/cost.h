/* The cost model of a product. The search prices estimated work with it, and the schedule's tasks
 * are priced on exact counts. */
#ifndef TW_MATMUL_COST_H
#define TW_MATMUL_COST_H

#include "matmul/product.h"

tw_cycles tw_cycles_of(const tw_breakdown *cost);
void tw_add_cost(tw_breakdown *sum, const tw_breakdown *cost, double times);

/* The dearest task that a part's work can be. */
tw_matmul_task tw_widest_task(const tw_matmul_model *model, const tw_choice *choice,
                              const tw_work *work);

/* If the kernel's instructions alone pass `limit`, the rest may be left out. */
tw_breakdown tw_price_multiplying(const tw_matmul_model *model, const tw_matmul_task *task,
                                  double limit);

/* For `sums` results of `terms` partial results in all, `foreign` of which other tiles hold. */
tw_breakdown tw_price_sums(const tw_matmul_model *model, double sums, double terms, double foreign);

/* Multiplying on a core with caches, and the kernel alone on any core. */
tw_breakdown tw_price_on_core(const tw_matmul_model *model, const tw_matmul_task *task,
                              double limit);

/* NULL on a core, and where the kernel is priced at half the target's peak. */
const tw_kernel_figures *tw_figures_for(const tw_matmul_model *model);

/* Whether a sweep's rows are better sorted by length than left in order. */
bool tw_sorting_pays(const tw_matmul_model *model, const tw_choice *choice);

/* Whether the operands are far enough for prefetching to repay the loads that it takes. */
bool tw_prefetching_pays(const tw_matmul_model *model, const tw_choice *choice);

#endif
