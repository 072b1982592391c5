#include "ops/graph/sweep.h"

#include "plan/executor.h"
#include "plan/planner.h"

/* A row costs as much as so many entries. A unit gathers about so many bytes. */
enum { ROW_WEIGHT = 4, UNIT_BYTES = 256 << 10, MOST_UNITS = 1 << 14 };

typedef struct {
    tw_pattern *pattern;
    const tw_sweeps *problem;
} context;

typedef struct {
    const tw_sweep *sweep;
    const tw_pattern *pattern; /* lent: it, or the one whose transpose it is, owns the schedule */
    int64_t units;
    bool prefetch;
} stage;

typedef struct {
    tw_schedule schedule;
    const tw_graph_kernel *kernel;
    stage stages[TW_MOST_SWEEPS];
} sweep_schedule;

/* Pieces that fill at most half a vector go to the narrower set, whose loads cross fewer lines. */
const tw_graph_kernel *tw_graph_kernel_for(const tw_target *target, const tw_sweeps *problem) {
    const bool halves = target->isa == TW_ISA_avx512 &&
                        2 * problem->piece_bytes <= tw_isa_vector_bytes(target->isa);
    return tw_find_kernel_set(halves ? TW_ISA_avx2 : target->isa, (tw_dtype)problem->dtype)->graph;
}

static double bytes_gathered(const tw_pattern *pattern, int64_t row_bytes) {
    return (double)(pattern->entries + ROW_WEIGHT * pattern->rows) *
           (double)(row_bytes + TW_CACHE_LINE);
}

int64_t tw_count_units(const tw_pattern *pattern, int64_t row_bytes) {
    return (int64_t)fmin(ceil(bytes_gathered(pattern, row_bytes) / UNIT_BYTES),
                         (double)tw_min(pattern->rows, MOST_UNITS));
}

static int64_t unit_start(const stage *st, int64_t unit) {
    return tw_row_at_share(st->pattern, ROW_WEIGHT, st->units, unit);
}

static void run_task(tw_tile *tile, int64_t task) {
    const sweep_schedule *s = (const sweep_schedule *)tile->schedule;
    const stage *st = &s->stages[tile->stage];
    const tw_stage *tasks = tw_stage_at(tile->schedule, tile->stage);
    const int64_t first = tw_share(st->units, tasks->count, task - tasks->first);
    const int64_t count = tw_share(st->units, tasks->count, task - tasks->first + 1) - first;
    tw_unit unit = {s->kernel,
                    {st->pattern->pointers, st->pattern->indices, .entries = st->pattern->entries,
                     .prefetch = st->prefetch},
                    st->sweep->by_source ? st->pattern->origins : NULL,
                    .scratch =
                        tw_take_scratch(tile, tw_task_at(tile->schedule, task)->scratch_bytes),
                    .shared = tile->shared};
    for (int64_t i = tw_next_unit(tile, -1); i < count; i = tw_next_unit(tile, i)) {
        unit.number = first + i;
        unit.edges.first = unit_start(st, unit.number);
        unit.edges.end = unit_start(st, unit.number + 1);
        st->sweep->run(tile->call, &unit);
    }
}

static int64_t most_entries(const stage *st) {
    int64_t most = 0;
    for (int64_t unit = 0, begin = 0, end; unit < st->units; unit++, begin = end) {
        end = st->pattern->pointers[unit_start(st, unit + 1)];
        most = tw_max(most, end - begin);
    }
    return most;
}

static tw_status add_sweep(sweep_schedule *s, const context *c, const tw_sweep *sweep) {
    const tw_target *target = &s->schedule.target;
    const tw_pattern *pattern = sweep->by_source ? tw_pattern_transpose(c->pattern) : c->pattern;
    if (!pattern)
        return tw_null_status();
    const int64_t row_bytes = c->problem->row_bytes, each = c->problem->scratch_bytes_an_entry;
    const double far_bytes = (double)pattern->columns * (double)row_bytes;
    stage *st = &s->stages[s->schedule.stages.count];
    *st = (stage){sweep, pattern, tw_count_units(pattern, row_bytes),
                  far_bytes > tw_cache_bytes(target, 1)};
    const double cycles =
        bytes_gathered(pattern, row_bytes) / tw_level_for(target, far_bytes)->rate;
    const int64_t tasks = tw_tiles_worth(target, cycles, st->units);
    const int64_t scratch = c->problem->scratch_bytes + (each ? each * most_entries(st) : 0);
    s->schedule.divisible |= tw_is_worth_stealing(target, cycles / (double)tasks);
    TW_TRY(tw_add_stage(&s->schedule, sweep->name));
    for (int task = 0; task < tasks; task++)
        TW_TRY(tw_add_task(&s->schedule, (tw_task){.tile = task,
                                                   .cycles.exchange = cycles / (double)tasks,
                                                   .scratch_bytes = tw_scratch_size(scratch)}));
    return TW_OK;
}

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const context *c = p->request->context;
    sweep_schedule *s = tw_schedule_create(sizeof *s, p->request->operation, p->target);
    if (!(*out = (tw_schedule *)s))
        return TW_ERROR_MEMORY;
    s->kernel = tw_graph_kernel_for(p->target, c->problem);
    s->schedule.shared_bytes = c->problem->shared_bytes;
    for (int i = 0; i < TW_MOST_SWEEPS; i++)
        if (c->problem->sweeps[i])
            TW_TRY(add_sweep(s, c, c->problem->sweeps[i]));
    return TW_OK;
}

static const tw_plan_strategy strategies[] = {{.name = "rows", .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation operation = {.name = "message passing", .space = &space, .run = run_task};

tw_status tw_run_sweeps(tw_pattern *pattern, const tw_sweeps *problem, const void *call,
                        const tw_run_options *run) {
    tw_schedule *s;
    TW_TRY(tw_schedule_for(&(tw_request){&operation, problem, sizeof *problem,
                                         &(context){pattern, problem}, .cache = &pattern->schedules,
                                         .cache_budget = tw_cache_budget(pattern)},
                           &s));
    const tw_status status = tw_execute(s, call, run);
    tw_release(s);
    return status;
}
