/* The cost model of a product. The search prices estimated work with it, and the schedule's tasks
 * are priced on exact counts. */
#ifndef TW_MATMUL_COST_H
#define TW_MATMUL_COST_H

#include "matmul/layout.h"
#include "matmul/problem.h"
#include "plan/schedule.h"

typedef struct {
    const tw_matmul_problem *problem;
    const tw_profile *profile;
    const tw_target *target;
} tw_matmul_model;

/* What one part does for each panel. */
typedef struct {
    double rows, sweeps, groups, steps;
    double packed_rows; /* of B */
} tw_work;

/* Of the average part. */
tw_work tw_estimate_work(const tw_matmul_model *model, const tw_choice *choice);

tw_work tw_count_work(const tw_layout *layout, int64_t part);

/* What the indices, values and group headers of that work take. */
double tw_stream_bytes(const tw_choice *choice, const tw_work *work);

/* Of that work on a slice of `columns`. */
tw_cycles tw_price_work(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work,
                        int64_t columns);

#endif
