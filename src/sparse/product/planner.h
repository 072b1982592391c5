/* SpMM's and SDDMM's entry to the planner. A pattern caches their schedules for all its matrices.
 */
#ifndef TW_SPARSE_PRODUCT_PLANNER_H
#define TW_SPARSE_PRODUCT_PLANNER_H

#include "sparse/product/schedule.h"
#include "sparse/product/search.h"

extern const tw_search_space tw_product_space;

/* Each gives a new reference: for a caller's options, and for the host with any findings. With
 * `transposed`, the pattern is the transpose of the caller's. A schedule with `limits` is the
 * caller's to keep. `threads` is a call's limit, or 0. */
tw_status tw_schedule_as_asked(const tw_product *product, tw_pattern *pattern,
                               const tw_product_problem *problem, const tw_matmul_options *options,
                               bool transposed, tw_schedule **out);
tw_status tw_schedule_product(const tw_product *product, tw_pattern *pattern,
                              const tw_product_key *key, int threads, tw_schedule **out);

/* Likewise, but no cache holds the schedule, so the caller may change it. */
tw_status tw_schedule_unshared(const tw_product *product, tw_pattern *pattern,
                               const tw_product_key *key, int threads, tw_schedule **out);

tw_status tw_has_finding(const tw_product *product, tw_pattern *pattern, const tw_product_key *key,
                         bool *found);

/* Analyses a pattern for the target's kernels, at any width. `analysis` is the model's, and
 * starts from zeros. Clear it whether or not this fails. */
tw_status tw_analyse_for(const tw_pattern *pattern, const tw_product_model *model,
                         const tw_constraints *constraints, tw_analysis *analysis);

#endif
