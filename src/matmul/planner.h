/* From a pattern and a problem to a schedule, which the pattern keeps for all its matrices. */
#ifndef TW_MATMUL_PLANNER_H
#define TW_MATMUL_PLANNER_H

#include "matmul/draft.h"

/* Each gives a new reference: for a caller's options, and for a key. With `turned`, the pattern is
 * the transpose of the caller's. */
tw_status tw_schedule_as_asked(const tw_product *product, tw_pattern *pattern,
                               const tw_matmul_problem *problem, const tw_matmul_options *options,
                               bool turned, tw_matmul_schedule **out);
tw_status tw_schedule_product(tw_pattern *pattern, const tw_matmul_key *key,
                              tw_matmul_schedule **out);

/* Surveys a pattern for the kernels that the key allows. `survey` starts from zeros. Clear it
 * whether or not this fails. */
tw_status tw_survey_for(const tw_pattern *pattern, const tw_matmul_key *key, tw_survey *survey);

#endif
