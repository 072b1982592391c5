/* From reductions to a schedule. */
#ifndef TW_OPS_REDUCE_PLANNER_H
#define TW_OPS_REDUCE_PLANNER_H

#include "ops/reduce/piece.h"

/* The candidates of one search share it. */
typedef struct {
    tw_object object;
    tw_job job;
} tw_shared_job;

typedef struct {
    tw_schedule schedule;
    tw_shared_job *shared;
    tw_isa isa; /* the host's, whatever the target */
    tw_array pieces;
    int middle_stages;
    tw_ending ending;
    int64_t spread,
        partials; /* after the local stage: the deepest region's, and the number in all */
} tw_reduce_schedule;

extern const tw_operation tw_reduce_operation;

tw_status tw_schedule_reductions(const tw_reduction *reductions, int64_t count,
                                 const tw_reduce_options *options, tw_reduce_schedule **out);

#endif
