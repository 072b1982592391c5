/* The stages after the first, which reduce partial results. Regions share the tiles by their
 * numbers of partials. A piece goes to a tile that holds some of its terms if one is free, and else
 * to any free one. */
#include "ops/reduce/draft.h"

enum { LEAST_PIECE_ELEMENTS = 32 };

typedef struct {
    tw_draft *draft;
    tw_later_stage kind;
    int64_t cursor; /* goes round the tiles */
} stage;

/* A piece's terms: some rows of some cuts of a region's standing. */
typedef struct {
    const tw_standing *standing;
    int64_t first_row, first_cut, end_cut;
} terms;

static int choose_tile(stage *s, const tw_piece *piece, const terms *t) {
    const tw_draft *draft = s->draft;
    int best = tw_holder(draft, t->standing, t->first_row, t->first_cut);
    for (int64_t row = t->first_row;
         row < t->first_row + piece->from.rows && draft->loads[best] > 0; row++) {
        const int holder = tw_holder(draft, t->standing, row, t->first_cut);
        best = draft->loads[holder] < draft->loads[best] ? holder : best;
    }
    while (s->cursor < draft->tiles && draft->loads[s->cursor] > 0)
        s->cursor++;
    const int other = (int)(s->cursor % draft->tiles);
    if (draft->loads[best] <= draft->loads[other])
        return best;
    s->cursor++;
    return other;
}

static int64_t count_foreign(const tw_draft *draft, const tw_piece *piece, const terms *t,
                             int tile) {
    const int64_t columns = tw_region_at(draft->job, piece->region)->columns;
    const tw_standing *from = t->standing;
    int64_t foreign = 0;
    for (int64_t cut = t->first_cut; cut < t->end_cut; cut++) {
        const int64_t begin =
            tw_max(piece->first_column, tw_cut(columns, from->grain, from->cuts, cut));
        const int64_t end = tw_min(piece->first_column + piece->columns,
                                   tw_cut(columns, from->grain, from->cuts, cut + 1));
        for (int64_t row = t->first_row; row < t->first_row + piece->from.rows; row++)
            foreign += tw_holder(draft, from, row, cut) == tile ? 0 : end - begin;
    }
    return foreign;
}

/* A power of two, so that the order of combining stays; and at least the root of the depth, which
 * evens out this stage and the next. */
static int64_t rows_a_piece(int64_t depth, int64_t pieces, int64_t columns) {
    int64_t rows = 2;
    while (rows < depth && (rows * rows < depth || tw_ceil_div(depth, rows) > pieces ||
                            rows * columns < LEAST_PIECE_ELEMENTS))
        rows *= 2;
    return rows;
}

static tw_status add_region(stage *s, int64_t index, int64_t tiles) {
    tw_draft *draft = s->draft;
    const tw_target *target = &draft->schedule->target;
    const tw_region *region = tw_region_at(draft->job, index);
    const tw_reduce_problem *problem = tw_problem_at(draft->job, region->problem);
    const tw_standing from = draft->standings[index];
    const int64_t depth = from.partials.rows,
                  grain = target->vector_bytes / (int64_t)tw_dtype_size(problem->partials);
    const bool placed = region->destination != TW_ANYWHERE;
    const bool gathers = s->kind == TW_DESTINATION || (placed && depth == 1);
    const int64_t most_cuts =
        tw_min(tw_ceil_div(region->columns, grain), region->columns * depth / LEAST_PIECE_ELEMENTS);
    const int64_t cuts = gathers ? 1 : tw_max(1, tw_min(tiles, most_cuts));
    const int64_t size =
        s->kind == TW_MIDDLE ? rows_a_piece(depth, tiles / cuts, region->columns / cuts) : depth;
    const int64_t next_depth = tw_ceil_div(depth, size);
    const bool arrives = placed && next_depth * cuts == 1;

    tw_standing *next = &draft->standings[index];
    TW_TRY(tw_make_standing(draft, index, next_depth, cuts, grain,
                            arrives || (next_depth == 1 && !placed), next));
    terms t = {.standing = &from};
    for (int64_t cut = 0; cut < cuts; cut++) {
        tw_piece piece = {.region = index,
                          .first_column = tw_cut(region->columns, grain, cuts, cut),
                          .from = from.partials};
        const int64_t end = tw_cut(region->columns, grain, cuts, cut + 1);
        piece.columns = end - piece.first_column;
        while (tw_cut(region->columns, from.grain, from.cuts, t.first_cut + 1) <=
               piece.first_column)
            t.first_cut++;
        while (tw_cut(region->columns, from.grain, from.cuts, t.end_cut) < end)
            t.end_cut++;
        for (int64_t row = 0; row < next_depth; row++) {
            t.first_row = row * size;
            piece.from.offset = from.partials.offset +
                                t.first_row * from.partials.plane * tw_planes_of(problem->op);
            piece.from.rows = tw_min(size, depth - t.first_row);
            const int tile = arrives ? region->destination : choose_tile(s, &piece, &t);
            TW_TRY(tw_add_piece(draft, piece, next, row, cut, tile,
                                count_foreign(draft, &piece, &t, tile)));
        }
    }
    return TW_OK;
}

static double partials_of(const tw_draft *draft, int64_t region) {
    return (double)draft->standings[region].partials.rows *
           (double)tw_region_at(draft->job, region)->columns;
}

tw_status tw_add_later_stage(tw_draft *draft, tw_later_stage kind) {
    static const char *const names[] = {"middle", "spread", "destination"};
    stage s = {draft, kind, 0};
    double all = 0;
    for (int64_t i = 0; i < draft->job->regions.count; i++)
        all += partials_of(draft, i);
    for (int64_t i = 0; i < draft->job->regions.count; i++)
        if (draft->standings[i].partials.rows)
            TW_TRY(add_region(
                &s, i, tw_max(1, (int64_t)((double)draft->tiles * (partials_of(draft, i) / all)))));
    return tw_end_stage(draft, names[kind]);
}
