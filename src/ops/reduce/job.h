/* Some reductions, as the regions that the planner works on.
 *
 * A *region* is a box of one reduction's outputs that all have their terms on the same tiles, and
 * one destination. A *source* is one box of those terms. Without placements a reduction is one
 * region with one source. Dimensions are in the order in which memory holds them, flipped to
 * positive strides, and merged where they can be. */
#ifndef TW_OPS_REDUCE_JOB_H
#define TW_OPS_REDUCE_JOB_H

#include "base/memory.h"
#include "base/object.h"
#include "ops/reduce/fold.h"
#include "target/target.h"

enum { TW_ANYWHERE = -1 };

typedef struct {
    int64_t offset; /* in x, from the region's */
    int64_t first_dimension;
    int rank, tile;
    tw_folding folding;
} tw_reduce_source;

typedef struct {
    int64_t problem;
    int64_t offset, out_offset, columns;
    int64_t first_dimension;
    int rank, destination;
    int64_t first_source, sources; /* in order of tile */
} tw_region;

/* The candidates of one search share it. */
typedef struct {
    tw_object object;
    tw_array problems, regions, sources, dimensions;
} tw_job;

tw_job *tw_job_create(void); /* NULL when memory runs out */
tw_status tw_add_reduction(tw_job *job, const tw_reduction *reduction, const tw_target *target);

static inline const tw_reduce_problem *tw_problem_at(const tw_job *job, int64_t i) {
    return (const tw_reduce_problem *)job->problems.items + i;
}

static inline const tw_region *tw_region_at(const tw_job *job, int64_t i) {
    return (const tw_region *)job->regions.items + i;
}

static inline const tw_reduce_source *tw_source_at(const tw_job *job, int64_t i) {
    return (const tw_reduce_source *)job->sources.items + i;
}

static inline const tw_dimension *tw_dimension_at(const tw_job *job, int64_t i) {
    return (const tw_dimension *)job->dimensions.items + i;
}

#endif
