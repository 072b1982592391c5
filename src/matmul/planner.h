/* From a pattern and a problem to a schedule, which the pattern keeps for all its matrices. */
#ifndef TW_MATMUL_PLANNER_H
#define TW_MATMUL_PLANNER_H

#include "matmul/draft.h"

/* Gives a new reference. */
tw_status tw_schedule_matmul(tw_pattern *pattern, const tw_matmul_key *key,
                             tw_matmul_schedule **out);

/* Surveys a pattern for the kernels that the key allows. `survey` starts from zeros. Clear it
 * whether or not this fails. */
tw_status tw_survey_for(const tw_pattern *pattern, const tw_matmul_key *key, tw_survey *survey);

#endif
