/* A piece takes its columns a *segment* at a time: a run along the region's last dimension, short
 * enough that its states stay in L1. */
#include "ops/reduce/piece.h"

#include "format/element.h"
#include "ops/reduce/finish.h"
#include "ops/reduce/fold.h"

enum { SEGMENT_BYTES = 4096 };

typedef struct {
    const tw_job *job;
    const tw_piece *piece;
    const tw_region *region;
    const tw_reduce_problem *problem;
    const tw_dimension *kept, *last;
    const tw_fold_kernel *kernel;
    tw_dimension partial_rows;
    int64_t segment, width, height;
} context;

/* Without `data`. */
static tw_terms terms_of(const context *c, int64_t i) {
    const tw_piece *piece = c->piece;
    if (!piece->sources) {
        const tw_folding folding = {piece->from.rows, piece->from.rows, 1, 1, false};
        return (tw_terms){.dtype = c->problem->partials,
                          .column_stride = (int64_t)tw_dtype_size(c->problem->partials),
                          .dimensions = &c->partial_rows,
                          .rank = 1,
                          .folding = folding,
                          .end_unit = tw_units(&folding),
                          .second_plane = tw_planes_of(c->problem->op) > 1 ? piece->from.plane : 0};
    }
    const tw_reduce_source *source = tw_source_at(c->job, piece->first_source + i);
    return (tw_terms){.dtype = c->problem->input,
                      .column_stride = c->last->stride,
                      .dimensions = tw_dimension_at(c->job, source->first_dimension),
                      .rank = source->rank,
                      .folding = source->folding,
                      .first_unit = piece->first_unit,
                      .end_unit = tw_min(piece->end_unit, tw_units(&source->folding))};
}

static context context_of(const tw_job *job, tw_isa isa, const tw_piece *piece) {
    context c = {.job = job, .piece = piece, .region = tw_region_at(job, piece->region)};
    c.problem = tw_problem_at(job, c.region->problem);
    c.kept = tw_dimension_at(job, c.region->first_dimension);
    c.last = &c.kept[c.region->rank - 1];
    c.kernel = tw_find_fold_kernel(
        isa, c.problem->working, piece->sources ? tw_first_op(c.problem) : tw_later_op(c.problem));
    c.partial_rows =
        (tw_dimension){piece->from.rows, piece->from.plane * tw_planes_of(c.problem->op), 0};
    c.segment = tw_min(tw_min(piece->columns, c.last->length),
                       SEGMENT_BYTES / (int64_t)tw_dtype_size(c.problem->working));
    for (int64_t i = 0; i < tw_max(piece->sources, 1); i++) {
        const tw_terms terms = terms_of(&c, i);
        c.width = tw_max(c.width, tw_fold_width(&terms.folding, c.segment));
        c.height = tw_max(c.height, tw_fold_height(&terms));
    }
    c.height += tw_tree_height(piece->sources) - 1;
    return c;
}

int64_t tw_piece_scratch_bytes(const tw_job *job, tw_isa isa, const tw_piece *piece) {
    const context c = context_of(job, isa, piece);
    return tw_folder_bytes(c.kernel, c.width, c.height);
}

static char *partials_at(const tw_tile *tile, const context *c, const tw_partials *partials,
                         int64_t plane, int64_t column) {
    return tile->shared + partials->offset + plane * partials->plane +
           column * (int64_t)tw_dtype_size(c->problem->partials);
}

static void fold_segment(const tw_tile *tile, const context *c, tw_folder *folder, int64_t offset,
                         int64_t column, int64_t count) {
    const tw_piece *piece = c->piece;
    const char *x = ((const tw_reduce_operands *)tile->call)[c->region->problem].x;
    tw_tree sources = tw_subtree(&folder->tree, folder->tree.top, count * folder->size);
    for (int64_t i = 0; i < tw_max(piece->sources, 1); i++) {
        tw_terms terms = terms_of(c, i);
        if (!piece->sources)
            terms.data = partials_at(tile, c, &piece->from, 0, column);
        else if (terms.folding.rows)
            terms.data = x + offset + tw_source_at(c->job, piece->first_source + i)->offset;
        tw_fold(folder, &terms, count, sources.top);
        tw_push(&sources);
    }
    tw_close(&sources);
    for (int64_t plane = 0; tile->audit && plane < piece->from.rows * c->kernel->planes; plane++)
        tw_note_read(tile, partials_at(tile, c, &piece->from, plane, column),
                     count * (int64_t)tw_dtype_size(c->problem->partials));
}

static void store_partials(const tw_tile *tile, const context *c, const tw_tree *state,
                           int64_t column, int64_t count) {
    const tw_dtype dtype = c->problem->partials;
    const int64_t size = (int64_t)tw_dtype_size(dtype);
    for (int plane = 0; plane < c->kernel->planes; plane++) {
        char *to = partials_at(tile, c, &c->piece->to, plane, column);
        if (dtype == c->problem->working)
            memcpy(to, state->top + plane * state->plane, (size_t)(count * size));
        for (int64_t i = 0; dtype != c->problem->working && i < count; i++)
            tw_set_real(to, dtype, i, tw_get_real(state->top, TW_F32, i));
        tw_note_written(tile, to, count * size);
    }
}

void tw_run_piece(tw_tile *tile, const tw_job *job, tw_isa isa, const tw_piece *piece) {
    const context c = context_of(job, isa, piece);
    char *out =
        ((const tw_reduce_operands *)tile->call)[c.region->problem].out + c.region->out_offset;
    tw_folder folder = tw_open_folder(tile, c.kernel, c.width, c.height);
    const int64_t end = piece->first_column + piece->columns;
    for (int64_t column = piece->first_column, count; column < end; column += count) {
        count = tw_min(tw_min(c.segment, end - column), c.last->length - column % c.last->length);
        const tw_dimension at = tw_locate(c.kept, c.region->rank, column);
        fold_segment(tile, &c, &folder, c.region->offset + at.stride, column, count);
        if (piece->to.rows) {
            store_partials(tile, &c, &folder.tree, column, count);
        } else {
            tw_finish_reduction(c.problem, folder.tree.top, folder.tree.plane, count,
                                out + at.out_stride, c.last->out_stride);
            tw_note_held(tile, count * (int64_t)tw_dtype_size(c.problem->output));
        }
    }
    if (piece->sources && !tw_has_caches(&tile->schedule->target))
        tw_note_held(tile, folder.terms_read * (int64_t)tw_dtype_size(c.problem->input));
}
