/* From a pattern and a problem to a schedule, which the pattern keeps for all its matrices. */
#ifndef TW_MATMUL_PLANNER_H
#define TW_MATMUL_PLANNER_H

#include "matmul/search.h"

/* All that shapes a schedule but the pattern. It has no padding. */
typedef struct {
    tw_matmul_problem problem;
    tw_pins pins;
    tw_target target;
} tw_matmul_key;

typedef struct {
    tw_schedule schedule;
    tw_matmul_key key;
    int64_t entries;
    tw_layout layout;
} tw_matmul_schedule;

extern const tw_operation tw_matmul_operation;

/* Gives a new reference. */
tw_status tw_schedule_matmul(tw_pattern *pattern, const tw_matmul_key *key,
                             tw_matmul_schedule **out);

#endif
