/* A reduction's schedule: a local stage over the input, and combine stages over partial results. */
#ifndef TW_OPS_REDUCE_SCHEDULE_H
#define TW_OPS_REDUCE_SCHEDULE_H

#include "ops/reduce/job.h"
#include "plan/schedule.h"

/* Rows of a region's partial results in the shared bytes. A row has one or two planes. */
typedef struct {
    int64_t offset, plane, rows; /* no rows: none */
} tw_partials;

/* Reduces some columns of a region. */
typedef struct {
    int64_t region, first_column, columns;
    int64_t first_source, sources; /* none: it reads `from` */
    int64_t first_unit, end_unit;  /* of each source */
    tw_partials from, to;          /* without `to`, it writes the output */
    tw_task task;
    int64_t serial;
} tw_reduce_task;

typedef struct {
    tw_schedule schedule;
    tw_job *job;
    tw_isa isa; /* the host's, whatever the target */
    tw_array tasks;
    int middle_stages;
    tw_ending ending;
    int64_t spread, partials; /* after the local stage: the most rows, and all the values */
    int64_t last_depth;       /* the most rows that the middle stages leave */
} tw_reduce_schedule;

/* A run's `call` has one of these for each reduction. */
typedef struct {
    const char *x;
    char *out;
} tw_reduce_operands;

extern const tw_operation tw_reduce_operation;

tw_status tw_schedule_reductions(const tw_reduction *reductions, int64_t count,
                                 const tw_reduce_options *options, tw_reduce_schedule **out);

/* On `tiles` tiles. The middle stages stop early if there is too little left to split. */
tw_status tw_add_reduce_stages(tw_reduce_schedule *s, int64_t tiles, int middle_stages);

int64_t tw_reduce_scratch_bytes(const tw_reduce_schedule *s, const tw_reduce_task *task);
void tw_run_reduce_task(tw_tile *tile, int64_t task);

#endif
