/* Choosing by the clock, and by what the clock said before. */
#ifndef TW_MATMUL_MEASURE_H
#define TW_MATMUL_MEASURE_H

#include "matmul/draft.h"
#include "plan/findings.h"

/* How much dearer than the model's choice a candidate may be, and still be timed. */
#define TW_WORTH_TIMING 1.5

/* The shortest run of each of some schedules for one problem, on made-up operands. They take turns,
 * so that a machine's slow moments fall on all alike. */
tw_status tw_time_products(tw_matmul_schedule *const *schedules, int count, double *seconds);

/* Names the finding for a product, and fills it in if there is one. */
bool tw_recall_product(const tw_pattern *pattern, const tw_matmul_key *key, tw_finding *finding);

/* Each replaces `*best`, the model's choice, by the candidate that it finds. A finding can only
 * pick among the candidates, so no file makes a plan that the search would not. */
tw_status tw_follow_finding(const tw_matmul_model *model, const tw_array *candidates,
                            const tw_finding *finding, tw_matmul_schedule **best, bool *followed);
tw_status tw_measure_product(const tw_matmul_model *model, tw_array *candidates,
                             double most_plan_bytes, tw_finding *finding,
                             tw_matmul_schedule **best);

#endif
