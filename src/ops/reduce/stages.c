/* Builds a reduction's stages, and prices their tasks.
 *
 * In the local stage, input with a placement is reduced where it lies. Other input is split evenly:
 * by columns first, and by rows where that gives too few tasks. In the combine stages, regions
 * share the tiles in proportion to their partial results. */
#include "ops/reduce/schedule.h"
#include "plan/reduction_cost.h"

enum {
    CACHED_RUN_BYTES = 4096, /* prefetchers run to a page's end, so tiles share no page of a row */
    MOST_TASKS_A_TILE = 8,   /* bounds the memory for partial results */
    LEAST_TASK_ELEMENTS = 32,
};
static const double EVEN_ENOUGH = 1.06;

/* A region's partial results: `rows` deep, in `cuts` ranges of columns. Each row of each range is
 * owned by one tile. No rows: the region's output is written. */
typedef struct {
    tw_partials partials;
    int64_t cuts, grain, first_owner;
} partial_grid;

typedef struct {
    tw_reduce_schedule *s;
    const tw_job *job;
    const tw_target *target;
    int64_t tiles;       /* that work may be spread over */
    partial_grid *grids; /* of each region */
    tw_array owners;
    double *loads;  /* of each tile, in the current stage */
    int64_t cursor; /* no tile before it is idle in that stage */
} builder;

static int *owner_at(const builder *b, const partial_grid *grid, int64_t row, int64_t cut) {
    return (int *)b->owners.items + grid->first_owner + row * grid->cuts + cut;
}

static const tw_reduce_problem *problem_of(const builder *b, int64_t region) {
    return tw_problem_at(b->job, tw_region_at(b->job, region)->problem);
}

/* Replaces a region's grid. A `final` one takes no memory. */
static tw_status next_grid(builder *b, int64_t region, int64_t rows, int64_t cuts, int64_t grain,
                           bool final) {
    const tw_reduce_problem *problem = problem_of(b, region);
    const int64_t plane = tw_scratch_size(tw_region_at(b->job, region)->columns *
                                          (int64_t)tw_dtype_size(problem->partials));
    const tw_partials partials = {b->s->schedule.shared_bytes, plane, final ? 0 : rows};
    b->grids[region] = (partial_grid){partials, cuts, grain, b->owners.count};
    b->s->schedule.shared_bytes += partials.rows * plane * tw_planes_of(problem->op);
    return tw_array_extend(&b->owners, rows * cuts, sizeof(int)) ? TW_OK : TW_ERROR_MEMORY;
}

static tw_cycles price(const builder *b, tw_reduce_work work) {
    b->s->schedule.at_half_peak |= !tw_has_figures(b->target, work.op, work.dtype);
    return tw_price_reduction(b->target, &work);
}

/* For each term. Without a contiguous axis, a core gathers them one by one. */
static double gathering_cycles(const tw_target *target, const tw_reduce_problem *p) {
    return tw_has_caches(target) && tw_contiguous_axis(p) < 0;
}

/* A folded source is a reduction to `fold` times as many outputs, and then one of those. */
static void price_sources(const builder *b, tw_reduce_task *t, bool update) {
    const tw_reduce_problem *p = problem_of(b, t->region);
    const double columns = (double)t->columns, size = (double)tw_dtype_size(p->input);
    const double footprint = (double)p->terms * (double)p->outputs * size / (double)b->tiles;
    /* A core widens narrow terms first, and then has that many more vectors. */
    const bool widens =
        tw_has_caches(b->target) && tw_dtype_size(p->working) > tw_dtype_size(p->input);
    for (int64_t i = 0; i < t->sources; i++) {
        const tw_folding *f = &tw_source_at(b->job, t->first_source + i)->folding;
        const int64_t rows = tw_rows_before(f, t->end_unit) - tw_rows_before(f, t->first_unit);
        const double fold = (double)f->fold, bytes = (double)rows * columns * size;
        const tw_reduce_work leaves = {
            tw_local_op(p), widens ? p->working : p->input, update && i == 0,
            columns * fold, ceil((double)rows / fold),      0};
        const tw_reduce_work halving = {tw_combine_op(p), p->working, false, columns, fold, 0};
        t->task.cycles.compute += price(b, leaves).compute +
                                  (f->fold > 1 ? price(b, halving).compute : 0) +
                                  columns * (double)rows * gathering_cycles(b->target, p) +
                                  tw_price_reading(b->target, bytes, footprint);
        t->task.held_bytes += tw_has_caches(b->target) ? 0 : (int64_t)bytes;
    }
}

/* Gives `tile` the task that makes one cell of its region's grid. The caller has set what it reads,
 * of which `foreign` partial results are on other tiles. */
static tw_status add_task(builder *b, tw_reduce_task t, int64_t row, int64_t cut, int tile,
                          int64_t foreign) {
    const tw_reduce_problem *p = problem_of(b, t.region);
    const tw_partials *to = &b->grids[t.region].partials;
    const int64_t planes = tw_planes_of(p->op), size = (int64_t)tw_dtype_size(p->partials) * planes;
    const int64_t written = to->rows ? size : (int64_t)tw_dtype_size(p->output);
    const bool update = !to->rows && p->update;
    *owner_at(b, &b->grids[t.region], row, cut) = tile;
    t.to = (tw_partials){to->offset + row * to->plane * planes, to->plane, to->rows > 0};
    t.serial = b->s->tasks.count;
    t.task = (tw_task){.tile = tile,
                       .exchange_bytes = foreign * size,
                       .held_bytes = t.columns * (t.from.rows * size + written),
                       .scratch_bytes = tw_reduce_scratch_bytes(b->s, &t)};
    if (t.sources) {
        price_sources(b, &t, update);
    } else {
        const tw_cycles cycles =
            price(b, (tw_reduce_work){tw_combine_op(p), p->partials, update, (double)t.columns,
                                      (double)t.from.rows, (double)t.task.exchange_bytes});
        t.task.cycles = (tw_cycles){.exchange = cycles.exchange, .reduce = cycles.compute};
    }
    b->loads[tile] += tw_total(t.task.cycles) + 1;
    tw_reduce_task *added = tw_array_extend(&b->s->tasks, 1, sizeof t);
    if (added)
        *added = t;
    return added ? TW_OK : TW_ERROR_MEMORY;
}

static int by_tile(const void *first, const void *second) {
    const tw_reduce_task *a = first, *b = second;
    return a->task.tile != b->task.tile ? a->task.tile - b->task.tile
                                        : (a->serial > b->serial) - (a->serial < b->serial);
}

/* Makes a stage of the tasks added since the last one, if there are any. */
static tw_status end_stage(builder *b, const char *name) {
    tw_schedule *schedule = &b->s->schedule;
    const int64_t count = b->s->tasks.count - schedule->tasks.count;
    if (!count)
        return TW_OK;
    tw_reduce_task *tasks = (tw_reduce_task *)b->s->tasks.items + schedule->tasks.count;
    qsort(tasks, (size_t)count, sizeof *tasks, by_tile);
    TW_TRY(tw_add_stage(schedule, name));
    for (int64_t i = 0; i < count; i++) {
        b->loads[tasks[i].task.tile] = 0;
        TW_TRY(tw_add_task(schedule, tasks[i].task));
    }
    b->cursor = 0;
    return TW_OK;
}

static tw_status add_placed(builder *b, int64_t index) {
    const tw_region *region = tw_region_at(b->job, index);
    const tw_reduce_source *sources = tw_source_at(b->job, region->first_source);
    int64_t spread = 1;
    for (int64_t i = 1; i < region->sources; i++)
        spread += sources[i].tile != sources[i - 1].tile;
    const bool final =
        spread == 1 && (region->destination == TW_ANYWHERE || region->destination == sources->tile);
    TW_TRY(next_grid(b, index, spread, 1, 1, final));
    for (int64_t row = 0, first = 0, end = 0; row < spread; row++, first = end) {
        while (end < region->sources && sources[end].tile == sources[first].tile)
            end++;
        const tw_reduce_task t = {.region = index,
                                  .columns = region->columns,
                                  .first_source = region->first_source + first,
                                  .sources = end - first,
                                  .end_unit = INT64_MAX};
        TW_TRY(add_task(b, t, row, 0, sources[first].tile, 0));
    }
    return TW_OK;
}

/* The greatest power of two units a task that still loads the tiles evenly. */
static int64_t units_a_task(int64_t units, int64_t cuts, int64_t tiles) {
    const double even = (double)units * (double)cuts / (double)tiles;
    int64_t size = 1;
    while (size < units)
        size *= 2;
    for (; size > 1; size /= 2) {
        const int64_t most =
            tw_ceil_div(tw_ceil_div(units, size) * cuts, tiles) * tw_min(size, units);
        if ((double)most <= EVEN_ENOUGH * even ||
            tw_ceil_div(units, size / 2) * cuts > MOST_TASKS_A_TILE * tiles)
            break;
    }
    return size;
}

/* Equal cuts of at least `least` columns, in whole `steps`, and no more of them than tiles. */
static int64_t even_grain(int64_t columns, int64_t least, int64_t step, int64_t tiles) {
    return tw_round_up(tw_ceil_div(columns, tw_max(1, tw_min(columns / least, tiles))), step);
}

/* The fewest columns that a task takes. A kernel sums a vector's worth of whole runs at a time, so
 * a page of those is kept together if the rows are enough to share out. */
static int64_t grain_for(const builder *b, int64_t region, const tw_folding *f, int64_t tiles) {
    const int64_t size = (int64_t)tw_dtype_size(problem_of(b, region)->input),
                  columns = tw_region_at(b->job, region)->columns;
    if (!tw_has_caches(b->target))
        return f->fold > 1 ? f->period : b->target->vector_bytes * b->target->workers / size;
    if (f->by_runs && f->units >= 2 * tiles)
        return even_grain(columns, tw_ceil_div(CACHED_RUN_BYTES / size, f->run), 1, tiles);
    return f->fold > 1 ? f->period
                       : even_grain(columns, CACHED_RUN_BYTES / size, TW_CACHE_LINE / size, tiles);
}

/* The region takes the tiles from `start` to `start + share`, which may be fractions. */
static tw_status add_unplaced(builder *b, int64_t index, double start, double share) {
    const tw_region *region = tw_region_at(b->job, index);
    const tw_reduce_problem *problem = problem_of(b, index);
    const tw_folding *f = &tw_source_at(b->job, region->first_source)->folding;
    const int64_t tiles = tw_max(llround(share), 1), units = tw_max(f->units, 1);
    const int64_t grain = grain_for(b, index, f, tiles);
    const int64_t grains = tw_ceil_div(region->columns, grain);
    const int64_t cuts = tiles == 1 || grains >= MOST_TASKS_A_TILE * tiles ? tiles : grains;
    /* Rounded partials would make the bits depend on the number of threads. */
    const bool whole_rows = problem->partials != problem->working && tw_has_caches(b->target);
    const int64_t size = whole_rows ? units : units_a_task(units, cuts, tiles),
                  depth = tw_ceil_div(units, size);
    const bool constrained = region->destination != TW_ANYWHERE && depth * cuts == 1;

    TW_TRY(next_grid(b, index, depth, cuts, grain,
                     constrained || (depth == 1 && region->destination == TW_ANYWHERE)));
    for (int64_t i = 0; i < depth * cuts; i++) {
        /* In the order of memory, so that a tile's tasks are adjacent. */
        const int64_t row = f->fold > 1 ? i % depth : i / cuts,
                      cut = f->fold > 1 ? i / depth : i % cuts;
        tw_reduce_task t = {.region = index,
                            .first_column = tw_cut(region->columns, grain, cuts, cut),
                            .first_source = region->first_source,
                            .sources = 1,
                            .first_unit = row * size,
                            .end_unit = tw_min(units, (row + 1) * size)};
        t.columns = tw_cut(region->columns, grain, cuts, cut + 1) - t.first_column;
        const double middle = start + share * ((double)i + 0.5) / (double)(depth * cuts);
        const int tile =
            constrained ? region->destination : (int)tw_min((int64_t)middle, b->tiles - 1);
        TW_TRY(add_task(b, t, row, cut, tile, 0));
    }
    return TW_OK;
}

/* 0 for a region with a placement. */
static double unplaced_elements(const builder *b, int64_t index) {
    const tw_region *region = tw_region_at(b->job, index);
    return tw_source_at(b->job, region->first_source)->tile != TW_ANYWHERE
               ? 0
               : (double)region->columns * (double)tw_max(problem_of(b, index)->terms, 1);
}

static tw_status add_local_stage(builder *b) {
    double all = 0, start = 0;
    for (int64_t i = 0; i < b->job->regions.count; i++)
        all += unplaced_elements(b, i);
    for (int64_t i = 0; i < b->job->regions.count; i++) {
        const double own = unplaced_elements(b, i),
                     share = own > 0 ? (double)b->tiles * (own / all) : 0;
        TW_TRY(own > 0 ? add_unplaced(b, i, start, share) : add_placed(b, i));
        start += share;
    }
    return end_stage(b, "local");
}

/* A middle stage splits columns and then rows, spreading splits columns only, and at the
 * destination nothing is split. */
typedef enum { MIDDLE, SPREAD, DESTINATION } stage_kind;

/* The cells of a grid that a combine task reads. */
typedef struct {
    partial_grid grid;
    int64_t first_row, end_row, first_cut, end_cut;
} cells;

/* An idle tile that owns some of the cells, or else any idle one, or else a lightly loaded one. */
static int choose_tile(builder *b, const cells *c) {
    int best = *owner_at(b, &c->grid, c->first_row, c->first_cut);
    for (int64_t row = c->first_row; row < c->end_row && b->loads[best] > 0; row++) {
        const int owner = *owner_at(b, &c->grid, row, c->first_cut);
        best = b->loads[owner] < b->loads[best] ? owner : best;
    }
    while (b->cursor < b->tiles && b->loads[b->cursor] > 0)
        b->cursor++;
    return b->loads[best] <= b->loads[b->cursor % b->tiles] ? best : (int)(b->cursor++ % b->tiles);
}

static int64_t count_foreign(const builder *b, const tw_reduce_task *t, const cells *c, int tile) {
    const int64_t columns = tw_region_at(b->job, t->region)->columns;
    int64_t foreign = 0;
    for (int64_t cut = c->first_cut; cut < c->end_cut; cut++) {
        const int64_t begin = tw_cut(columns, c->grid.grain, c->grid.cuts, cut),
                      end = tw_cut(columns, c->grid.grain, c->grid.cuts, cut + 1);
        for (int64_t row = c->first_row; row < c->end_row; row++)
            if (*owner_at(b, &c->grid, row, cut) != tile)
                foreign +=
                    tw_min(end, t->first_column + t->columns) - tw_max(begin, t->first_column);
    }
    return foreign;
}

/* A power of two, which keeps the pairwise order; and at least the root of the depth, which
 * balances this stage and the next. */
static int64_t rows_a_task(int64_t depth, int64_t tasks, int64_t columns) {
    int64_t rows = 2;
    while (rows < depth && (rows * rows < depth || tw_ceil_div(depth, rows) > tasks ||
                            rows * columns < LEAST_TASK_ELEMENTS))
        rows *= 2;
    return rows;
}

static tw_status add_combine(builder *b, stage_kind kind, int64_t index, int64_t tiles) {
    const tw_region *region = tw_region_at(b->job, index);
    const tw_reduce_problem *problem = problem_of(b, index);
    const partial_grid from = b->grids[index];
    const int64_t depth = from.partials.rows,
                  grain = b->target->vector_bytes / (int64_t)tw_dtype_size(problem->partials);
    const bool placed = region->destination != TW_ANYWHERE;
    const bool gathers = kind == DESTINATION || (placed && depth == 1);
    const int64_t most_cuts =
        tw_min(tw_ceil_div(region->columns, grain), region->columns * depth / LEAST_TASK_ELEMENTS);
    const int64_t cuts = gathers ? 1 : tw_max(1, tw_min(tiles, most_cuts));
    const int64_t size =
        kind == MIDDLE ? rows_a_task(depth, tiles / cuts, region->columns / cuts) : depth;
    const int64_t next_depth = tw_ceil_div(depth, size);
    const bool arrives = placed && next_depth * cuts == 1;

    TW_TRY(next_grid(b, index, next_depth, cuts, grain, arrives || (next_depth == 1 && !placed)));
    cells c = {.grid = from};
    for (int64_t cut = 0; cut < cuts; cut++) {
        tw_reduce_task t = {.region = index,
                            .first_column = tw_cut(region->columns, grain, cuts, cut),
                            .from = from.partials};
        const int64_t end = tw_cut(region->columns, grain, cuts, cut + 1);
        t.columns = end - t.first_column;
        while (tw_cut(region->columns, from.grain, from.cuts, c.first_cut + 1) <= t.first_column)
            c.first_cut++;
        while (tw_cut(region->columns, from.grain, from.cuts, c.end_cut) < end)
            c.end_cut++;
        for (int64_t row = 0; row < next_depth; row++) {
            c.first_row = row * size;
            t.from.offset = from.partials.offset +
                            c.first_row * from.partials.plane * tw_planes_of(problem->op);
            c.end_row = tw_min(c.first_row + size, depth);
            t.from.rows = c.end_row - c.first_row;
            const int tile = arrives ? region->destination : choose_tile(b, &c);
            TW_TRY(add_task(b, t, row, cut, tile, count_foreign(b, &t, &c, tile)));
        }
    }
    return TW_OK;
}

static int64_t partials_of(const builder *b, int64_t region) {
    return b->grids[region].partials.rows * tw_region_at(b->job, region)->columns;
}

/* Gives the most rows that a region has left, and counts all the partial results. */
static int64_t deepest(const builder *b, int64_t *all) {
    int64_t depth = *all = 0;
    for (int64_t i = 0; i < b->job->regions.count; i++) {
        depth = tw_max(depth, b->grids[i].partials.rows);
        *all += partials_of(b, i);
    }
    return depth;
}

static tw_status add_combine_stage(builder *b, stage_kind kind) {
    static const char *const names[] = {"middle", "spread", "destination"};
    int64_t all;
    deepest(b, &all);
    for (int64_t i = 0; all && i < b->job->regions.count; i++) {
        const double share = (double)partials_of(b, i) / (double)all;
        if (share > 0)
            TW_TRY(add_combine(b, kind, i, tw_max(1, (int64_t)((double)b->tiles * share))));
    }
    return end_stage(b, names[kind]);
}

static tw_status add_stages(builder *b, int middle_stages) {
    tw_reduce_schedule *s = b->s;
    int64_t left;
    TW_TRY(add_local_stage(b));
    s->spread = tw_max(deepest(b, &s->partials), 1);
    while ((s->last_depth = deepest(b, &left)) > 2 && s->middle_stages < middle_stages) {
        TW_TRY(add_combine_stage(b, MIDDLE));
        s->middle_stages++;
    }
    if (s->ending == TW_SPREAD_OUT)
        TW_TRY(add_combine_stage(b, SPREAD));
    return add_combine_stage(b, DESTINATION);
}

tw_status tw_add_reduce_stages(tw_reduce_schedule *s, int64_t tiles, int middle_stages) {
    builder b = {s,
                 s->job,
                 &s->schedule.target,
                 tiles,
                 .grids = tw_allocate_zeros(s->job->regions.count, sizeof *b.grids),
                 .loads = tw_allocate_zeros(s->schedule.target.tiles, sizeof *b.loads)};
    const tw_status status = b.grids && b.loads ? add_stages(&b, middle_stages) : TW_ERROR_MEMORY;
    s->schedule.own_bytes = s->tasks.capacity * (int64_t)sizeof(tw_reduce_task);
    free(b.grids);
    free(b.loads);
    free(b.owners.items);
    return status;
}
