/* A task takes its columns a *segment* at a time: a run along one of the region's lines, short
 * enough that its states stay in L1. */
#include "ops/reduce/schedule.h"
#include "tensor/element.h"

enum { SEGMENT_BYTES = 4096 };

typedef struct {
    const tw_job *job;
    const tw_reduce_task *task;
    const tw_region *region;
    const tw_reduce_problem *problem;
    const tw_dimension *kept;
    tw_dimension line;
    bool interleaved; /* lines are closer together than their elements */
    const tw_fold_kernel *kernel;
    tw_dimension partial_rows;
    int64_t segment, width, height;
} context;

/* Without `data`. */
static tw_terms terms_of(const context *c, int64_t i) {
    const tw_reduce_task *task = c->task;
    if (!task->sources) {
        tw_terms rows = tw_plain_rows(NULL, c->problem->partials, &c->partial_rows);
        rows.second_plane = c->kernel->planes > 1 ? task->from.plane : 0;
        return rows;
    }
    const tw_reduce_source *source = tw_source_at(c->job, task->first_source + i);
    return (tw_terms){.dtype = c->problem->input,
                      .column_stride = c->line.stride,
                      .dimensions = tw_dimension_at(c->job, source->first_dimension),
                      .rank = source->rank,
                      .folding = source->folding,
                      .first_unit = task->first_unit,
                      .end_unit = tw_min(task->end_unit, source->folding.units)};
}

/* Segments are about equal, since a short last one would cost a pass over the rows. */
static int64_t segment_of(int64_t columns, int64_t size) {
    const int64_t segments = tw_max(1, (columns * size + SEGMENT_BYTES / 2) / SEGMENT_BYTES);
    return tw_min(columns, tw_round_up(tw_ceil_div(columns, segments), TW_CACHE_LINE / size));
}

static context context_of(const tw_reduce_schedule *s, const tw_reduce_task *task) {
    const tw_job *job = s->job;
    context c = {.job = job, .task = task, .region = tw_region_at(job, task->region)};
    c.problem = tw_problem_at(job, c.region->problem);
    c.kept = tw_dimension_at(job, c.region->first_dimension);
    int outer = c.region->rank;
    c.line = tw_line_of(c.kept, &outer);
    c.interleaved = task->columns > c.line.length && c.kept[outer - 1].stride < c.line.stride;
    c.kernel =
        tw_find_fold_kernel(s->isa, c.problem->working,
                            task->sources ? tw_local_op(c.problem) : tw_combine_op(c.problem));
    c.partial_rows =
        (tw_dimension){task->from.rows, task->from.plane * tw_planes_of(c.problem->op), 0};
    c.width = c.segment = segment_of(tw_min(task->columns, c.line.length),
                                     (int64_t)tw_dtype_size(c.problem->working));
    for (int64_t i = 0; i < tw_max(task->sources, 1); i++) {
        const tw_terms terms = terms_of(&c, i);
        c.width = tw_max(c.width, tw_fold_width(c.kernel, &terms));
        c.height = tw_max(c.height, tw_fold_height(&terms));
    }
    c.height += tw_tree_height(task->sources) - 1;
    return c;
}

int64_t tw_reduce_scratch_bytes(const tw_reduce_schedule *s, const tw_reduce_task *task) {
    const context c = context_of(s, task);
    return tw_fold_stack_bytes(c.kernel, c.width, c.height);
}

static char *partials_at(const tw_tile *tile, const context *c, const tw_partials *partials,
                         int64_t plane, int64_t column) {
    return tile->shared + partials->offset + plane * partials->plane +
           column * (int64_t)tw_dtype_size(c->problem->partials);
}

static void fold_segment(const tw_tile *tile, const context *c, tw_fold_stack *stack,
                         int64_t offset, int64_t column, int64_t count) {
    const tw_reduce_task *task = c->task;
    const char *x = ((const tw_reduce_operands *)tile->call)[c->region->problem].x;
    tw_tree sources = tw_subtree(&stack->tree, stack->tree.top, count * stack->size);
    for (int64_t i = 0; i < tw_max(task->sources, 1); i++) {
        tw_terms terms = terms_of(c, i);
        if (!task->sources)
            terms.data = partials_at(tile, c, &task->from, 0, column);
        else if (terms.folding.rows)
            terms.data = x + offset + tw_source_at(c->job, task->first_source + i)->offset;
        tw_fold(stack, &terms, count, sources.top);
        tw_push(&sources);
        if (tile->audit && task->sources && !tw_has_caches(&tile->schedule->target))
            tw_note_held(tile, count * (int64_t)tw_dtype_size(terms.dtype) *
                                   (tw_rows_before(&terms.folding, terms.end_unit) -
                                    tw_rows_before(&terms.folding, terms.first_unit)));
    }
    tw_close(&sources);
    for (int64_t plane = 0; tile->audit && plane < task->from.rows * c->kernel->planes; plane++)
        tw_note_read(tile, partials_at(tile, c, &task->from, plane, column),
                     count * (int64_t)tw_dtype_size(c->problem->partials));
}

static void store_partials(const tw_tile *tile, const context *c, const tw_tree *state,
                           int64_t column, int64_t count) {
    const tw_dtype dtype = c->problem->partials;
    const int64_t size = (int64_t)tw_dtype_size(dtype);
    for (int plane = 0; plane < c->kernel->planes; plane++) {
        char *to = partials_at(tile, c, &c->task->to, plane, column);
        if (dtype == c->problem->working)
            memcpy(to, state->top + plane * state->plane, (size_t)(count * size));
        for (int64_t i = 0; dtype != c->problem->working && i < count; i++)
            tw_set_real(to, dtype, i, tw_get_real(state->top, TW_F32, i));
        tw_note_written(tile, to, count * size);
    }
}

/* A line may be several runs of the output. */
static void store_results(const tw_tile *tile, const context *c, const tw_fold_stack *stack,
                          tw_dimension at, int64_t column, int64_t count) {
    char *out =
        ((const tw_reduce_operands *)tile->call)[c->region->problem].out + c->region->out_offset;
    const tw_dimension *last = &c->kept[c->region->rank - 1];
    int64_t run = last->length == c->line.length ? count : last->length - column % last->length;
    for (int64_t done = 0; done < count; done += run, run = last->length) {
        at = done ? tw_locate(c->kept, c->region->rank - 1, (column + done) / last->length) : at;
        tw_reduce_epilogue(c->problem, ((const tw_reduce_schedule *)tile->schedule)->isa,
                           stack->tree.top + done * stack->size, stack->tree.plane,
                           tw_min(run, count - done), out + at.out_stride, last->out_stride);
    }
    tw_note_held(tile, count * (int64_t)tw_dtype_size(c->problem->output));
}

/* For columns of one line. False once the call has been interrupted. */
static bool run_segments(const tw_tile *tile, const context *c, tw_fold_stack *stack, int64_t first,
                         int64_t end) {
    const int64_t terms = tw_max(c->problem->terms, 1);
    for (int64_t column = first; column < end; column += c->segment) {
        const int64_t count = tw_min(c->segment, end - column);
        if (tw_poll_between(column * terms, (column + count) * terms) != TW_OK)
            return false;
        const tw_dimension at = tw_locate(c->kept, c->region->rank, column);
        fold_segment(tile, c, stack, c->region->offset + at.stride, column, count);
        if (c->task->to.rows)
            store_partials(tile, c, &stack->tree, column, count);
        else
            store_results(tile, c, stack, at, column, count);
    }
    return true;
}

/* Lines that interleave in memory take turns, a segment each, and so share what is in cache. */
void tw_run_reduce_task(tw_tile *tile, int64_t number) {
    const tw_reduce_schedule *s = (const tw_reduce_schedule *)tile->schedule;
    const tw_reduce_task *task = (const tw_reduce_task *)s->tasks.items + number;
    const context c = context_of(s, task);
    tw_fold_stack stack = tw_take_fold_stack(tile, c.kernel, c.width, c.height);
    if (c.kernel->dtype == TW_F32 && tw_is_float(c.problem->input) && !tw_is_real(c.problem->input))
        stack.widening = tw_find_fold_kernel(s->isa, c.problem->input, c.kernel->op);
    const int64_t first = task->first_column, end = first + task->columns, length = c.line.length;
    const int64_t turn = c.interleaved ? c.segment : length;
    for (int64_t from = 0; from < length; from += turn)
        for (int64_t line = first - first % length; line < end; line += length)
            if (!run_segments(tile, &c, &stack, tw_max(first, line + from),
                              tw_min(end, line + tw_min(from + turn, length))))
                return;
}
