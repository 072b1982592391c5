/* Each thread takes an equal run of tiles, the same one in every stage and every call, so that what
 * a tile left in its core's caches is there the next time. A thread that is early steals from
 * its neighbours, as cores are seldom equally fast. A task's result does not depend on who runs it.
 * The calling thread provides all the scratch, so no worker can fail. */
#include "plan/executor.h"

#include <math.h>

#include "base/clock.h"
#include "thread/contention.h"
#include "thread/threads.h"

/* The tasks after its own that a thread may steal from. Scanning more costs more than it gains. */
enum { STOLEN_FROM = 3 };

typedef struct {
    _Alignas(2 * TW_CACHE_LINE) _Atomic int64_t count;
} counter;

typedef struct {
    const tw_schedule *schedule;
    const void *call;
    char *workspace;
    /* Work stealing: each task's next unit, in two banks that stages use in turn. NULL: off. */
    counter *counters;
    _Atomic int64_t stop_turn; /* the first stage, over all rounds, not to run; 0: none */
    tw_check *check;           /* of a checked run, and how that ended */
    tw_status checked;
    double start;
    bool contended;
    _Atomic double preempted; /* about the longest that a worker waited for a core */
} job;

/* Scratch starts on a page: hardware prefetchers then never fetch a neighbour's lines. */
static int64_t scratch_stride(const tw_schedule *schedule) {
    return tw_round_up(schedule->scratch_bytes, TW_PAGE);
}

/* The stage's first task on `tile` or a later one. */
static int64_t first_task_from(const tw_schedule *schedule, const tw_stage *stage, int64_t tile) {
    int64_t low = stage->first, high = stage->first + stage->count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (tw_task_at(schedule, middle)->tile < tile)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The workspace holds the shared bytes, each thread's scratch, and then any counters. */
static char *scratch_of(const job *j, int thread) {
    return j->workspace + tw_round_up(j->schedule->shared_bytes, TW_PAGE) +
           thread * scratch_stride(j->schedule);
}

static tw_tile tile_of(const job *j, int thread) {
    return (tw_tile){.schedule = j->schedule,
                     .call = j->call,
                     .shared = j->workspace,
                     .scratch = scratch_of(j, thread),
                     .round = j->schedule->stages.count ? 0 : j->schedule->rounds};
}

static void next_stage(tw_tile *tile) {
    if (++tile->stage == tile->schedule->stages.count) {
        tile->stage = 0;
        tile->round++;
    }
}

static void run_task(tw_tile *tile, int64_t task) {
    tile->taken = 0;
    tile->schedule->operation->run(tile, task);
}

static tw_status check_stage(tw_tile *tile, const tw_stage *stage, tw_check *check) {
    const tw_schedule *schedule = tile->schedule;
    const int64_t cap = check->tile_bytes ? check->tile_bytes : tw_tile_bytes(&schedule->target);
    tw_audit *audit = tile->audit;
    for (int64_t task = stage->first, scratch = 0; task < stage->first + stage->count; task++) {
        if (task == stage->first || tw_task_at(schedule, task)->tile != audit->tile)
            audit->held_bytes = scratch = 0;
        audit->tile = tw_task_at(schedule, task)->tile;
        run_task(tile, task);
        TW_TRY(tw_poll());
        scratch = tw_max(scratch, tile->taken);
        check->peak_tile_bytes = tw_max(check->peak_tile_bytes, audit->held_bytes + scratch);
        check->exchange_bytes = audit->exchange_bytes;
        if (check->peak_tile_bytes > cap)
            return TW_FAIL(TW_ERROR_LIMIT,
                           "tile %d holds %" PRId64
                           " bytes in the stage \"%s\", past the cap of %" PRId64,
                           audit->tile, check->peak_tile_bytes, stage->name, cap);
    }
    return TW_OK;
}

static void run_checked(void *context, int thread, __attribute__((unused)) int team) {
    job *j = context;
    tw_check *check = j->check;
    tw_audit audit = {.writers = tw_allocate_zeros(j->schedule->shared_bytes, sizeof(int32_t))};
    tw_tile tile = tile_of(j, thread);
    tile.audit = &audit;
    tw_status status = audit.writers ? TW_OK : TW_ERROR_MEMORY;
    check->exchange_bytes = check->peak_tile_bytes = 0;
    for (; status == TW_OK && tile.round < j->schedule->rounds; next_stage(&tile))
        status = check_stage(&tile, tw_stage_at(j->schedule, tile.stage), check);
    free(audit.writers);
    j->checked = status;
}

static void work_in_stage(tw_tile *tile, counter *bank, int thread, int team) {
    const tw_schedule *schedule = tile->schedule;
    const tw_stage *stage = tw_stage_at(schedule, tile->stage);
    const int64_t first =
        first_task_from(schedule, stage, tw_share(schedule->tiles_used, team, thread));
    const int64_t own =
        first_task_from(schedule, stage, tw_share(schedule->tiles_used, team, thread + 1)) - first;
    const int64_t count = tw_min(stage->count, own + (bank ? STOLEN_FROM : 0));
    for (int64_t i = first - stage->first, done = 0; done < count; i++, done++) {
        if (done > 0 && tw_poll() != TW_OK)
            return;
        i = i < stage->count ? i : 0;
        tile->next_unit = bank ? &bank[i].count : NULL;
        run_task(tile, stage->first + i);
    }
}

/* One thread's loop over the stages. Each stage clears the bank of counters that the next will use.
 * All threads must pass the same barriers, so after an interrupt thread 0 alone picks the barrier
 * at which they stop. */
static void work(void *context, int thread, int team) {
    job *j = context;
    const int64_t width = j->schedule->widest_stage;
    tw_tile tile = tile_of(j, thread);
    for (int64_t turn = 0; tile.round < j->schedule->rounds; turn++, next_stage(&tile)) {
        if (turn > 0) {
            if (thread == 0 && tw_poll() != TW_OK)
                j->stop_turn = turn;
            tw_team_barrier(team);
            if (turn == j->stop_turn)
                return;
        }
        for (int64_t i = thread; j->counters && turn > 0 && i < width; i += team)
            atomic_store_explicit(&j->counters[(turn + 1) % 2 * width + i].count, 0,
                                  memory_order_relaxed);
        work_in_stage(&tile, j->counters ? j->counters + turn % 2 * width : NULL, thread, team);
    }
}

static void work_in_team(void *context, int thread, int team) {
    job *j = context;
    work(j, thread, team);
    const double preempted = thread ? tw_time_preempted(j->start) : 0;
    if (preempted > j->preempted)
        j->preempted = preempted;
    if (thread && j->contended)
        tw_sleep_when_idle();
}

int tw_team_for(const tw_schedule *schedule, int limit) {
    if (schedule->tiles_used <= 1)
        return 1;
    return (int)tw_min(schedule->tiles_used, limit > 0 ? limit : tw_get_num_threads());
}

static int64_t counters_for(const tw_schedule *schedule, int team) {
    return schedule->divisible && team > 1 ? 2 * schedule->widest_stage : 0;
}

static size_t workspace_bytes(const tw_schedule *schedule, int team) {
    return (size_t)(counters_for(schedule, team) * (int64_t)sizeof(counter) +
                    tw_round_up(schedule->shared_bytes, TW_PAGE) + team * scratch_stride(schedule) +
                    TW_PAGE);
}

size_t tw_plan_workspace_bytes(const tw_plan *plan, int threads) {
    return plan ? workspace_bytes(plan->schedule, tw_team_for(plan->schedule, threads)) : 0;
}

tw_status tw_execute(const tw_schedule *schedule, const void *call, const tw_run_options *run) {
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    if (options.threads < 0 || options.threads > TW_MAX_THREADS)
        return TW_FAIL(TW_ERROR_VALUE, "run: threads is %d, outside 0 to %d", options.threads,
                       TW_MAX_THREADS);
    int team = tw_team_for(schedule, options.threads);
    size_t bytes = workspace_bytes(schedule, team);
    if (options.workspace && options.workspace_bytes < bytes)
        return TW_FAIL(TW_ERROR_VALUE, "run: the workspace has %zu bytes, but %d threads need %zu",
                       options.workspace_bytes, team, bytes);
    char *workspace = options.workspace ? options.workspace : tw_thread_scratch(bytes);
    if (!workspace)
        return TW_ERROR_MEMORY;
    workspace += -(uintptr_t)workspace % TW_PAGE;
    job j = {.schedule = schedule, .call = call, .workspace = workspace, .check = options.check};
    if (options.check) {
        TW_TRY(tw_team_run(1, run_checked, &j));
        return j.checked;
    }
    if (team == 1 || tw_should_work_alone(j.start = tw_seconds()))
        return tw_team_run(1, work, &j);
    for (int64_t task = 0; task < counters_for(schedule, team); task++) {
        j.counters = (counter *)scratch_of(&j, team);
        atomic_init(&j.counters[task].count, 0);
    }
    j.contended = tw_is_contended();
    const tw_status status = tw_team_run(team, work_in_team, &j);
    const double lost = fmax(j.preempted, tw_time_preempted(j.start));
    tw_account_team(team, j.start, tw_seconds(), lost);
    return status;
}

void tw_run_child(const tw_tile *parent, const tw_schedule *child, const void *call) {
    tw_tile tile = {.schedule = child,
                    .call = call,
                    .shared = parent->shared,
                    .scratch = parent->scratch + parent->taken,
                    .audit = parent->audit};
    for (; tile.round < child->rounds && child->stages.count; next_stage(&tile))
        work_in_stage(&tile, NULL, 0, 1);
}
