/* A matrix in each lane. Tables of chunks, made once for a task, say where each element goes, so
 * one kernel serves either triangle and any strides. */
#ifndef TW_OPS_CHOLESKY_LANES_H
#define TW_OPS_CHOLESKY_LANES_H

#include "ops/cholesky/schedule.h"

typedef struct {
    const tw_cholesky_schedule *s;
    const tw_cholesky_call *call;
    char *packed;
    int64_t pitch; /* from one vector's matrices to the next's */
    struct tw_chunks {
        tw_chunk *list;
        int64_t count, step;
    } tables[TW_OPERANDS];
} tw_lane_work;

int64_t tw_group_vectors_for(const tw_cholesky_schedule *s);
int64_t tw_lane_scratch_bytes(const tw_cholesky_schedule *s);
void tw_begin_lanes(tw_tile *tile, tw_lane_work *work);
void tw_run_lanes(const tw_lane_work *work, const tw_item_group *group);

#endif
