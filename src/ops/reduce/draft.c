#include "ops/reduce/draft.h"

#include "plan/reduction_cost.h"

typedef struct {
    tw_piece piece;
    tw_task task;
    int64_t order;
} pending;

static const tw_reduce_problem *problem_of(const tw_draft *draft, int64_t region) {
    return tw_problem_at(draft->job, tw_region_at(draft->job, region)->problem);
}

tw_status tw_make_standing(tw_draft *draft, int64_t region, int64_t rows, int64_t cuts,
                           int64_t grain, bool final, tw_standing *standing) {
    const tw_reduce_problem *problem = problem_of(draft, region);
    const int64_t bytes =
        tw_region_at(draft->job, region)->columns * (int64_t)tw_dtype_size(problem->partials);
    *standing =
        (tw_standing){{draft->schedule->shared_bytes, tw_scratch_size(bytes), final ? 0 : rows},
                      cuts,
                      grain,
                      draft->holders.count};
    draft->schedule->shared_bytes +=
        standing->partials.rows * standing->partials.plane * tw_planes_of(problem->op);
    return tw_array_extend(&draft->holders, rows * cuts, sizeof(int)) ? TW_OK : TW_ERROR_MEMORY;
}

static double price(const tw_draft *draft, tw_reduce_work work, double *exchange) {
    draft->schedule->at_half_peak |= !tw_has_figures(&draft->schedule->target, work.op, work.dtype);
    const tw_cycles cycles = tw_price_reduction(&draft->schedule->target, &work);
    *exchange += cycles.exchange;
    return cycles.compute;
}

/* A folded source is a reduction to `fold` times as many outputs, and then one of those. */
static void price_sources(const tw_draft *draft, const tw_piece *piece, bool update,
                          tw_task *task) {
    const tw_target *target = &draft->schedule->target;
    const tw_reduce_problem *problem = problem_of(draft, piece->region);
    const double columns = (double)piece->columns, size = (double)tw_dtype_size(problem->input);
    const double footprint =
        (double)problem->terms * (double)problem->outputs * size / (double)draft->tiles;
    tw_cycles *cycles = &task->cycles;
    for (int64_t i = 0; i < piece->sources; i++) {
        const tw_folding *f = &tw_source_at(draft->job, piece->first_source + i)->folding;
        const int64_t rows =
            tw_rows_before(f, piece->end_unit) - tw_rows_before(f, piece->first_unit);
        const double fold = (double)f->fold, bytes = (double)rows * columns * size;
        cycles->compute +=
            price(draft,
                  (tw_reduce_work){tw_first_op(problem), problem->input, update && i == 0,
                                   columns * fold, ceil((double)rows / fold), 0},
                  &cycles->exchange);
        if (f->fold > 1)
            cycles->compute += price(
                draft,
                (tw_reduce_work){tw_later_op(problem), problem->working, false, columns, fold, 0},
                &cycles->exchange);
        cycles->compute += tw_price_reading(target, bytes, footprint);
        task->held_bytes += tw_has_caches(target) ? 0 : (int64_t)bytes;
    }
}

tw_status tw_add_piece(tw_draft *draft, tw_piece piece, const tw_standing *next, int64_t row,
                       int64_t cut, int tile, int64_t foreign) {
    const tw_reduce_problem *problem = problem_of(draft, piece.region);
    const int64_t partial_bytes =
        (int64_t)tw_dtype_size(problem->partials) * tw_planes_of(problem->op);
    const bool final = !next->partials.rows;
    piece.to = (tw_partials){next->partials.offset +
                                 row * next->partials.plane * tw_planes_of(problem->op),
                             next->partials.plane, !final};
    ((int *)draft->holders.items)[next->first_holder + row * next->cuts + cut] = tile;

    tw_task task = {.tile = tile,
                    .exchange_bytes = foreign * partial_bytes,
                    .held_bytes = piece.columns * (piece.from.rows * partial_bytes +
                                                   (final ? (int64_t)tw_dtype_size(problem->output)
                                                          : partial_bytes)),
                    .scratch_bytes = tw_piece_scratch_bytes(draft->job, draft->isa, &piece)};
    if (piece.sources)
        price_sources(draft, &piece, final && problem->update, &task);
    else
        task.cycles.reduce =
            price(draft,
                  (tw_reduce_work){tw_later_op(problem), problem->partials,
                                   final && problem->update, (double)piece.columns,
                                   (double)piece.from.rows, (double)task.exchange_bytes},
                  &task.cycles.exchange);
    draft->loads[tile] += tw_total(task.cycles) + 1;
    pending *added = tw_array_extend(&draft->pending, 1, sizeof *added);
    if (!added)
        return TW_ERROR_MEMORY;
    *added = (pending){piece, task, draft->pending.count};
    return TW_OK;
}

static int by_tile(const void *first, const void *second) {
    const pending *a = first, *b = second;
    return a->task.tile != b->task.tile ? a->task.tile - b->task.tile
           : a->order < b->order        ? -1
                                        : 1;
}

tw_status tw_end_stage(tw_draft *draft, const char *name) {
    pending *list = draft->pending.items;
    const int64_t count = draft->pending.count;
    if (!count)
        return TW_OK;
    qsort(list, (size_t)count, sizeof *list, by_tile);
    tw_piece *pieces = tw_array_extend(draft->pieces, count, sizeof *pieces);
    if (!pieces)
        return TW_ERROR_MEMORY;
    TW_TRY(tw_add_stage(draft->schedule, name));
    for (int64_t i = 0; i < count; i++) {
        pieces[i] = list[i].piece;
        draft->loads[list[i].task.tile] = 0;
        TW_TRY(tw_add_task(draft->schedule, list[i].task));
    }
    draft->pending.count = 0;
    return TW_OK;
}
