/* What the planner makes: stages of tasks, each task assigned to a tile, with its predicted cost. A
 * stage's tasks are independent, and a barrier follows them. An operation keeps what its tasks need
 * in a struct that begins with the schedule. */
#ifndef TW_PLAN_SCHEDULE_H
#define TW_PLAN_SCHEDULE_H

#include "base/document.h"
#include "base/memory.h"
#include "base/object.h"
#include "plan/tile.h"
#include "target/target.h"

typedef struct {
    double exchange, compute, reduce;
} tw_cycles;

static inline double tw_total(tw_cycles cycles) {
    return cycles.exchange + cycles.compute + cycles.reduce;
}

static inline tw_cycles tw_add_cycles(tw_cycles sum, int64_t count, tw_cycles each) {
    const double times = (double)count;
    return (tw_cycles){sum.exchange + times * each.exchange, sum.compute + times * each.compute,
                       sum.reduce + times * each.reduce};
}

typedef struct {
    int tile;
    tw_cycles cycles;
    int64_t exchange_bytes; /* moved into the tile */
    int64_t held_bytes;     /* that stay there for the stage */
    int64_t scratch_bytes;  /* while the task runs */
} tw_task;

typedef struct {
    const char *name;
    int64_t first, count; /* its tasks, in order of tile */
} tw_stage;

typedef struct tw_search_space tw_search_space;

typedef struct {
    const char *name;
    const tw_search_space *space; /* its strategies: see planner.h */
    void (*run)(tw_tile *tile, int64_t task);
    json_t *(*describe)(const tw_schedule *schedule); /* the problem and the choices made */
    bool (*draw)(FILE *svg, const tw_plan *plan);     /* a figure of its own, or NULL */
    void (*clear)(tw_schedule *schedule); /* releases the operation's own members, if any */
    const char *config_keys; /* those of `describe` that are choices, separated by spaces */
} tw_operation;

struct tw_schedule {
    tw_object object;
    const tw_operation *operation;
    tw_target target;
    tw_array stages, tasks;
    tw_array children;     /* schedules that its tasks run: see tw_plan_child */
    int64_t rounds;        /* the stages are run so many times over, on different operands */
    int64_t widest_stage;  /* in tasks */
    int tiles_used;        /* tasks are on tiles 0 to tiles_used - 1 */
    int64_t scratch_bytes; /* for each thread */
    int64_t shared_bytes;  /* for results that pass from stage to stage */
    int64_t own_bytes;     /* that the operation's own members take */
    int64_t value_bytes;   /* that a plan adds, for one matrix's packed values */
    double overfill;       /* the fullest tile's memory, as a share of its bound */
    const char *chosen_by;
    json_t *candidates, *runners_up; /* NULL, or those that the report lists */
    bool divisible;                  /* its tasks allow work stealing: see tw_next_unit */
    bool at_half_peak; /* some kernel has no figures on the target, and is priced so */
};

/* A schedule with no stages at the start of `bytes` zeroed bytes. NULL when memory runs out. */
void *tw_schedule_create(size_t bytes, const tw_operation *operation, const tw_target *target);

tw_status tw_add_stage(tw_schedule *schedule, const char *name);
tw_status tw_add_task(tw_schedule *schedule, tw_task task); /* to the latest stage */

/* About all the memory that it holds, for caches. */
int64_t tw_schedule_bytes(const tw_schedule *schedule);

static inline const tw_schedule *tw_child_at(const tw_schedule *schedule, int64_t i) {
    return ((tw_schedule *const *)schedule->children.items)[i];
}

static inline const tw_stage *tw_stage_at(const tw_schedule *schedule, int64_t stage) {
    return (const tw_stage *)schedule->stages.items + stage;
}

static inline const tw_task *tw_task_at(const tw_schedule *schedule, int64_t task) {
    return (const tw_task *)schedule->tasks.items + task;
}

/* The public handle: a schedule, and one matrix's values in its order if it has any. */
struct tw_plan {
    tw_object object;
    const tw_schedule *schedule;
    void *values;
    bool has_tiny;    /* among them: see kernel/bf16/widening.h */
    bool is_layer;    /* see tw_plan_layer */
    const void *kept; /* any other object that it holds a reference to */
};

/* A plan at the start of `bytes` zeroed bytes, with its values allocated. It retains the schedule.
 * NULL when memory runs out. */
void *tw_plan_create(size_t bytes, const tw_schedule *schedule);

/* Refuses a plan that was made for another operation. */
tw_status tw_check_plan(const tw_plan *plan, const tw_operation *operation);

#endif
