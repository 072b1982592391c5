/* The first stage. Input with a placement is reduced where it lies. Other input is taken to lie
 * where the planner would have it: in even pieces, cut by columns first, and by rows where that
 * gives too few. */
#include "ops/reduce/draft.h"

enum {
    CACHED_RUN_BYTES =
        4096, /* prefetchers run on to a page's end, so tiles do not share pages of a row */
    MOST_PIECES_A_TILE = 8, /* bounds the memory for partial results */
};
static const double EVEN_ENOUGH = 1.06;

static double elements_of(const tw_job *job, const tw_region *region) {
    return (double)region->columns * (double)tw_max(tw_problem_at(job, region->problem)->terms, 1);
}

static bool is_placed(const tw_job *job, const tw_region *region) {
    return tw_source_at(job, region->first_source)->tile != TW_ANYWHERE;
}

static tw_status add_placed(tw_draft *draft, int64_t index) {
    const tw_region *region = tw_region_at(draft->job, index);
    const tw_reduce_source *sources = tw_source_at(draft->job, region->first_source);
    int64_t spread = 1;
    for (int64_t i = 1; i < region->sources; i++)
        spread += sources[i].tile != sources[i - 1].tile;
    const bool final =
        spread == 1 && (region->destination == TW_ANYWHERE || region->destination == sources->tile);
    tw_standing *next = &draft->standings[index];
    TW_TRY(tw_make_standing(draft, index, spread, 1, 1, final, next));
    for (int64_t row = 0, first = 0, end = 0; row < spread; row++, first = end) {
        while (end < region->sources && sources[end].tile == sources[first].tile)
            end++;
        const tw_piece piece = {.region = index,
                                .columns = region->columns,
                                .first_source = region->first_source + first,
                                .sources = end - first,
                                .end_unit = INT64_MAX};
        TW_TRY(tw_add_piece(draft, piece, next, row, 0, sources[first].tile, 0));
    }
    return TW_OK;
}

/* The greatest power of two units a piece that still loads the tiles evenly. */
static int64_t units_a_piece(int64_t units, int64_t cuts, int64_t tiles) {
    const double even = (double)units * (double)cuts / (double)tiles;
    int64_t size = 1;
    while (size < units)
        size *= 2;
    for (; size > 1; size /= 2) {
        const int64_t most =
            tw_ceil_div(tw_ceil_div(units, size) * cuts, tiles) * tw_min(size, units);
        if ((double)most <= EVEN_ENOUGH * even ||
            tw_ceil_div(units, size / 2) * cuts > MOST_PIECES_A_TILE * tiles)
            break;
    }
    return size;
}

/* The region takes the stretch from `start` to `start + share` of the tiles, which is continuous.
 */
static tw_status add_unplaced(tw_draft *draft, int64_t index, double start, double share) {
    const tw_target *target = &draft->schedule->target;
    const tw_region *region = tw_region_at(draft->job, index);
    const tw_reduce_problem *problem = tw_problem_at(draft->job, region->problem);
    const tw_folding *f = &tw_source_at(draft->job, region->first_source)->folding;
    const int64_t tiles = tw_max(llround(share), 1), units = tw_max(tw_units(f), 1);
    const int64_t least_bytes =
        tw_has_caches(target) ? CACHED_RUN_BYTES : target->vector_bytes * target->workers;
    const int64_t grain =
        f->fold > 1 ? f->period : least_bytes / (int64_t)tw_dtype_size(problem->input);
    const int64_t grains = tw_ceil_div(region->columns, grain);
    const int64_t cuts = tiles == 1 || grains >= MOST_PIECES_A_TILE * tiles ? tiles : grains;
    /* Rounded partials would make the bits depend on the number of threads. */
    const bool whole_rows = problem->partials != problem->working && tw_has_caches(target);
    const int64_t size = whole_rows ? units : units_a_piece(units, cuts, tiles),
                  depth = tw_ceil_div(units, size);
    const bool pinned = region->destination != TW_ANYWHERE && depth * cuts == 1;

    tw_standing *next = &draft->standings[index];
    TW_TRY(tw_make_standing(draft, index, depth, cuts, grain,
                            pinned || (depth == 1 && region->destination == TW_ANYWHERE), next));
    for (int64_t i = 0; i < depth * cuts; i++) {
        /* In the order of memory, so that a tile's pieces adjoin. */
        const int64_t row = f->fold > 1 ? i % depth : i / cuts,
                      cut = f->fold > 1 ? i / depth : i % cuts;
        tw_piece piece = {.region = index,
                          .first_column = tw_cut(region->columns, grain, cuts, cut),
                          .first_source = region->first_source,
                          .sources = 1,
                          .first_unit = row * size,
                          .end_unit = tw_min(units, (row + 1) * size)};
        piece.columns = tw_cut(region->columns, grain, cuts, cut + 1) - piece.first_column;
        const double middle = start + share * ((double)i + 0.5) / (double)(depth * cuts);
        const int tile =
            pinned ? region->destination : (int)tw_min((int64_t)middle, draft->tiles - 1);
        TW_TRY(tw_add_piece(draft, piece, next, row, cut, tile, 0));
    }
    return TW_OK;
}

tw_status tw_add_local_stage(tw_draft *draft) {
    const tw_job *job = draft->job;
    double unplaced = 0, start = 0;
    for (int64_t i = 0; i < job->regions.count; i++)
        unplaced +=
            is_placed(job, tw_region_at(job, i)) ? 0 : elements_of(job, tw_region_at(job, i));
    for (int64_t i = 0; i < job->regions.count; i++) {
        const tw_region *region = tw_region_at(job, i);
        const double share = is_placed(job, region)
                                 ? 0
                                 : (double)draft->tiles * (elements_of(job, region) / unplaced);
        TW_TRY(is_placed(job, region) ? add_placed(draft, i)
                                      : add_unplaced(draft, i, start, share));
        start += share;
    }
    return tw_end_stage(draft, "local");
}
