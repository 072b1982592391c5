/* The one planner. An operation registers strategies, and the planner does the rest:
 *
 *     look in the cache, and then for a finding, which narrows the search to one candidate
 *     let each strategy that applies propose candidates, with estimated costs
 *     build the shortlist, on exact counts, and keep the best within the memory bounds
 *     let refining strategies try to beat it; time the best few, if asked
 *     record the trace, and cache the schedule */
#ifndef TW_PLAN_PLANNER_H
#define TW_PLAN_PLANNER_H

#include "base/cache.h"
#include "plan/findings.h"
#include "plan/schedule.h"

typedef struct tw_planner tw_planner;
typedef struct tw_candidate tw_candidate;

typedef struct {
    const char *name;
    bool (*applies)(const tw_planner *p); /* NULL: always */
    /* Calls tw_propose or tw_try for each candidate. NULL: there is one, with no configuration. */
    tw_status (*estimate)(tw_planner *p);
    /* Leaves `*out` NULL if the candidate proves impossible. Otherwise the planner releases it,
     * even after a failure. */
    tw_status (*build)(tw_planner *p, const tw_candidate *candidate, tw_schedule **out);
    /* It is slow to build and poorly estimated, so its cheapest candidate alone is built, in
     * addition to the shortlist. */
    bool costly;
    /* Nonzero in a *refining* strategy, which runs after the others. Its `applies` may inspect
     * their winner, `p->best`, which it replaces if it costs less than `margin` times as much. */
    double margin;
} tw_plan_strategy;

/* The first member of an operation's candidate type, which adds the configuration. */
struct tw_candidate {
    double cycles, peak_bytes, overfill; /* estimated; an overfill above 1 does not fit a tile */
    const tw_plan_strategy *strategy;    /* the planner sets the rest */
    int64_t serial;
    double counted_cycles, seconds; /* 0 until it is built, and timed */
    bool built;
};

/* What an operation needs in order to be measured, and to have findings. */
typedef struct {
    void (*name_problem)(const tw_planner *p, char *text); /* in TW_FINDING_TEXT_BYTES */
    void (*name_config)(const tw_candidate *candidate, char *text);
    bool (*alike)(const tw_candidate *a, const tw_candidate *b); /* not both worth timing */
    tw_status (*time)(tw_schedule *const *schedules, int count, double *seconds);
} tw_tuning;

/* All but the first two members may be NULL. `candidate_bytes` is the size of the operation's
 * candidate type, and must be tw_candidate's if any strategy has no `estimate`. */
struct tw_search_space {
    const tw_plan_strategy *strategies; /* ends with one without a name */
    size_t candidate_bytes;
    tw_status (*prepare)(tw_planner *p); /* analyses the problem, after a cache miss */
    /* Orders candidates of equal cost. 0: they are the same. */
    int (*compare)(const tw_candidate *a, const tw_candidate *b);
    /* Called when the best exceeds most_plan_bytes. If it rules that out, the search restarts. */
    tw_status (*exclude)(tw_planner *p, bool *ruled_out);
    tw_status (*refuse)(const tw_planner *p); /* the error for no best, or one that does not fit */
    json_t *(*describe)(const tw_planner *p, const tw_candidate *candidate); /* for the report */
    const tw_tuning *tuning;
};

typedef enum { TW_IGNORE_FINDINGS, TW_USE_FINDINGS, TW_MAKE_FINDINGS } tw_findings_use;

typedef struct {
    const tw_operation *operation;
    const void *key; /* the problem and its constraints, as bytes without padding */
    size_t key_bytes;
    void *context;           /* for the strategies: what the key stands for, and their own state */
    const tw_target *target; /* NULL: the host */
    tw_cache *cache;         /* NULL: the process's */
    int64_t cache_budget;    /* of one's own cache */
    bool uncached;           /* the key does not determine the schedule */
    bool trace;
    bool uncounted; /* a child, or planned in constant time: see tw_get_planning_counts */
    tw_findings_use findings;
} tw_request;

struct tw_planner {
    const tw_request *request;
    const tw_target *target;
    /* `prepare` may set these: how many candidates that fit are built and compared on exact counts
     * (0: the first wins), and a bound on a plan's own memory. */
    int64_t shortlist;
    double most_plan_bytes;

    const char *finding;              /* not NULL: only the candidate of this name is wanted */
    const tw_plan_strategy *strategy; /* the one that is estimating */
    double slack, least_cycles;       /* see tw_worth_proposing */
    tw_array candidates;
    tw_schedule *best; /* or the nearest to fitting */
    int64_t best_serial;
};

/* The planner's entry point. `*out` is a new reference. */
tw_status tw_schedule_for(const tw_request *request, tw_schedule **out);

/* Plans a piece of `parent`'s work for one of its tiles. The parent holds the child, and its tasks
 * pass it from tw_child_at to tw_run_child. */
tw_status tw_plan_child(tw_schedule *parent, tw_request request);

/* The most that a candidate may cost and still be kept. Strategies prune their search by it. */
static inline double tw_worth_proposing(const tw_planner *p) {
    return p->slack * p->least_cycles;
}

/* Adds a copy of a candidate with estimates. */
tw_status tw_propose(tw_planner *p, const tw_candidate *candidate);

/* Adds one without, and builds it at once: for strategies with few candidates. */
tw_status tw_try(tw_planner *p, const tw_candidate *candidate);

/* Compares by how far each overfills a tile, if at all, and then by predicted time. */
bool tw_is_better(const tw_schedule *a, const tw_schedule *b);

static inline tw_candidate *tw_candidate_at(const tw_planner *p, int64_t i) {
    return (tw_candidate *)((char *)p->candidates.items +
                            (size_t)i * p->request->operation->space->candidate_bytes);
}

/* Checks an effort against the target, and says what it means for findings. */
tw_status tw_take_effort(tw_effort effort, const tw_target *target, tw_findings_use *use);

#endif
