/* A reduction's schedule in the making: where each region's partial results stand, and the pieces
 * of the stage at hand, priced as they are added. */
#ifndef TW_OPS_REDUCE_DRAFT_H
#define TW_OPS_REDUCE_DRAFT_H

#include "ops/reduce/piece.h"

/* A region's partial results: `rows` deep, in `cuts` ranges of columns. Each row of each range is
 * on one tile. No rows: the region is finished. */
typedef struct {
    tw_partials partials;
    int64_t cuts, grain;
    int64_t first_holder; /* row by row */
} tw_standing;

typedef struct {
    const tw_job *job;
    tw_isa isa;
    tw_schedule *schedule;
    tw_array *pieces;       /* one for each of the schedule's tasks */
    int64_t tiles;          /* that the planner may spread work over */
    tw_standing *standings; /* of each region */
    tw_array holders;
    tw_array pending; /* the stage at hand */
    double *loads;    /* of each tile, in that stage */
} tw_draft;

static inline int tw_holder(const tw_draft *draft, const tw_standing *standing, int64_t row,
                            int64_t cut) {
    return ((const int *)draft->holders.items)[standing->first_holder + row * standing->cuts + cut];
}

/* Room for a region's next partial results; none if they would be `final`. */
tw_status tw_make_standing(tw_draft *draft, int64_t region, int64_t rows, int64_t cuts,
                           int64_t grain, bool final, tw_standing *standing);

/* Gives `tile` the piece that makes one row of one cut of `next`. The caller has set what the piece
 * reads; `foreign` of the partial results that it reads are on other tiles. */
tw_status tw_add_piece(tw_draft *draft, tw_piece piece, const tw_standing *next, int64_t row,
                       int64_t cut, int tile, int64_t foreign);

/* Ends the stage at hand, if it has any pieces. */
tw_status tw_end_stage(tw_draft *draft, const char *name);

/* The first stage: every tile reduces what it holds. */
tw_status tw_add_local_stage(tw_draft *draft);

/* A later one, for the regions that are not finished. A middle stage splits columns and then rows,
 * spreading out splits columns only, and at the destination nothing is split. */
typedef enum { TW_MIDDLE, TW_SPREAD, TW_DESTINATION } tw_later_stage;
tw_status tw_add_later_stage(tw_draft *draft, tw_later_stage kind);

#endif
