#include "ops/reduce/job.h"

#include "tensor/element.h"
#include "tensor/tensor.h"

/* The current cell along one axis. Cells are the intersections of x's blocks with out's. */
typedef struct {
    int64_t cuts, out_cuts; /* along the axis: one fewer than the blocks */
    int64_t block, out_block, begin, end;
} cursor;

typedef struct {
    tw_job *job;
    const tw_reduce_problem *problem;
    const tw_tensor *placement, *out_placement;
    const tw_target *target;
    int rank;
    cursor at[TW_MAX_RANK];
} builder;

static void enter_cell(cursor *c, int64_t length, int64_t begin) {
    if (begin == 0)
        c->block = c->out_block = 0;
    c->block += begin > 0 && begin == tw_share(length, c->cuts + 1, c->block + 1);
    c->out_block += begin > 0 && begin == tw_share(length, c->out_cuts + 1, c->out_block + 1);
    c->begin = begin;
    c->end = tw_min(tw_share(length, c->cuts + 1, c->block + 1),
                    tw_share(length, c->out_cuts + 1, c->out_block + 1));
}

/* Steps through the cells of the reduced axes, or of the kept ones. False after the last. */
static bool next_cell(builder *b, bool reduced) {
    for (int axis = b->rank - 1; axis >= 0; axis--) {
        cursor *c = &b->at[axis];
        const int64_t length = b->problem->axis[axis].length;
        if (tw_is_reduced(b->problem, axis) != reduced)
            continue;
        enter_cell(c, length, c->end < length ? c->end : 0);
        if (c->begin > 0)
            return true;
    }
    return false;
}

static tw_status tile_of_cell(const builder *b, bool of_output, int *tile) {
    const tw_tensor *tiles = of_output ? b->out_placement : b->placement;
    *tile = TW_ANYWHERE;
    if (!tiles)
        return TW_OK;
    const char *element = tiles->data;
    for (int axis = 0; axis < b->rank; axis++) {
        const int place = of_output ? tw_out_axis(b->problem, axis) : axis;
        element += place < 0 ? 0
                             : tiles->strides[place] *
                                   (of_output ? b->at[axis].out_block : b->at[axis].block);
    }
    const int64_t number = tw_get_integer(element, tiles->dtype);
    if (number < 0 || number >= b->target->tiles)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the %s's placement names tile %" PRId64 ", but %s has tiles 0 to %" PRId64,
                       of_output ? "output" : "input", number, b->target->name,
                       b->target->tiles - 1);
    *tile = (int)number;
    return TW_OK;
}

/* Broadcast dimensions count as outermost. */
static bool lies_outside(const tw_dimension *a, const tw_dimension *b) {
    return (uint64_t)a->stride - 1 > (uint64_t)b->stride - 1;
}

/* Lists the cell's reduced dimensions, or its kept ones, and returns how many. `origin` gets the
 * offsets of their first point, and the number of points as its length. */
static int list_dimensions(const builder *b, bool reduced, tw_dimension *list,
                           tw_dimension *origin) {
    int count = 0, merged = 0;
    *origin = (tw_dimension){1, 0, 0};
    for (int axis = 0; axis < b->rank; axis++) {
        if (tw_is_reduced(b->problem, axis) != reduced)
            continue;
        const cursor *c = &b->at[axis];
        const int64_t stride = b->problem->axis[axis].stride,
                      out_stride = b->problem->axis[axis].out_stride;
        const int64_t sign = stride < 0 ? -1 : 1, first = stride < 0 ? c->end - 1 : c->begin;
        const tw_dimension d = {c->end - c->begin, sign * stride, sign * out_stride};
        *origin = (tw_dimension){origin->length * d.length, origin->stride + first * stride,
                                 origin->out_stride + first * out_stride};
        if (d.length <= 1)
            continue;
        int i = count++;
        for (; i > 0 && lies_outside(&d, &list[i - 1]); i--)
            list[i] = list[i - 1];
        list[i] = d;
    }
    for (int i = 0; i < count; i++) {
        tw_dimension d = list[i];
        if (merged && list[merged - 1].stride == d.length * d.stride &&
            list[merged - 1].out_stride == d.length * d.out_stride)
            d.length *= list[--merged].length;
        list[merged++] = d;
    }
    if (!merged)
        list[merged++] = (tw_dimension){1, 0, 0};
    return merged;
}

static tw_status keep_dimensions(tw_job *job, const tw_dimension *list, int rank, int64_t *first) {
    *first = job->dimensions.count;
    tw_dimension *kept = tw_array_extend(&job->dimensions, rank, sizeof *kept);
    if (!kept)
        return TW_ERROR_MEMORY;
    memcpy(kept, list, (size_t)rank * sizeof *kept);
    return TW_OK;
}

/* Runs that only a kernel for whole ones reduces well, given columns enough. */
static bool has_short_runs(const tw_reduce_problem *p) {
    const int axis = tw_contiguous_axis(p);
    return axis >= 0 && tw_is_reduced(p, axis) && p->input == p->working &&
           p->axis[axis].length >= TW_LEAST_WHOLE_RUN && p->axis[axis].length < TW_SHORTEST_RUN;
}

/* Tasks run along the kept dimensions' line. If each call of a kernel or of the epilogue would have
 * only a few terms, the longest dimension goes last: gathering them costs less than those calls. */
static void choose_last(const builder *b, tw_dimension *kept, int rank) {
    enum { FEW_COLUMNS = 16, FEW_GATHERED = 256, FEW_IN_PLACE = 48 };
    const tw_reduce_problem *p = b->problem;
    const tw_dimension line = tw_line_of(kept, &(int){rank});
    tw_dimension *last = &kept[rank - 1], *longest = last;
    for (tw_dimension *d = kept; d < last; d++)
        longest = d->length > longest->length ? d : longest;
    const bool in_place = p->input == p->working &&
                          line.stride == (int64_t)tw_dtype_size(p->input) &&
                          line.length * line.stride >= TW_LEAST_LEAF_BYTES;
    if ((last->length < FEW_COLUMNS &&
         last->length * p->terms < (in_place ? FEW_IN_PLACE : FEW_GATHERED)) ||
        (line.length < TW_FEWEST_COLUMNS && tw_has_caches(b->target) && has_short_runs(p))) {
        const tw_dimension moved = *longest;
        memmove(longest, longest + 1, (size_t)(last - longest) * sizeof moved);
        *last = moved;
    }
}

static tw_status add_source(builder *b, const tw_dimension *line) {
    tw_dimension list[TW_MAX_RANK], origin;
    const int rank = list_dimensions(b, true, list, &origin);
    tw_reduce_source *source = tw_array_extend(&b->job->sources, 1, sizeof *source);
    if (!source)
        return TW_ERROR_MEMORY;
    *source =
        (tw_reduce_source){.offset = origin.stride,
                           .rank = rank,
                           .folding = tw_choose_folding(b->problem, tw_has_caches(b->target),
                                                        origin.length, &list[rank - 1], line)};
    TW_TRY(tile_of_cell(b, false, &source->tile));
    return keep_dimensions(b->job, list, rank, &source->first_dimension);
}

static int by_tile(const void *first, const void *second) {
    const tw_reduce_source *a = first, *b = second;
    return a->tile != b->tile                        ? a->tile - b->tile
           : a->first_dimension < b->first_dimension ? -1
                                                     : 1;
}

static tw_status add_region(builder *b) {
    tw_job *job = b->job;
    tw_dimension kept[TW_MAX_RANK], origin;
    tw_region *region = tw_array_extend(&job->regions, 1, sizeof *region);
    if (!region)
        return TW_ERROR_MEMORY;
    const int rank = list_dimensions(b, false, kept, &origin);
    choose_last(b, kept, rank);
    *region = (tw_region){.problem = job->problems.count - 1,
                          .offset = origin.stride,
                          .out_offset = origin.out_stride,
                          .columns = origin.length,
                          .rank = rank,
                          .first_source = job->sources.count};
    TW_TRY(tile_of_cell(b, true, &region->destination));
    TW_TRY(keep_dimensions(job, kept, rank, &region->first_dimension));
    const tw_dimension line = tw_line_of(kept, &(int){rank});
    do {
        TW_TRY(add_source(b, &line));
        region->sources++;
    } while (next_cell(b, true));
    qsort((tw_reduce_source *)job->sources.items + region->first_source, (size_t)region->sources,
          sizeof(tw_reduce_source), by_tile);
    return TW_OK;
}

static tw_status check_placement(const tw_tensor *tiles, const tw_tensor *placed,
                                 const char *name) {
    if (!tiles)
        return TW_OK;
    TW_TRY(tw_check_input(tiles, name));
    if (!tw_is_integer(tiles->dtype) || tiles->dtype == TW_BOOL)
        return TW_FAIL(TW_ERROR_TYPE, "%s must hold integers, not %s", name,
                       tw_dtype_name(tiles->dtype));
    bool fits = tiles->rank == placed->rank;
    for (int axis = 0; fits && axis < tiles->rank; axis++)
        fits = tiles->shape[axis] >= 1 && tiles->shape[axis] <= tw_max(placed->shape[axis], 1);
    if (!fits)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, which cannot cut shape %s into blocks",
                       name, tw_show_shape(tiles->rank, tiles->shape).text,
                       tw_show_shape(placed->rank, placed->shape).text);
    return TW_OK;
}

static tw_status enter_first_cell(builder *b) {
    double cells = 1;
    for (int axis = 0; axis < b->rank; axis++) {
        const int place = tw_out_axis(b->problem, axis);
        const int64_t length = b->problem->axis[axis].length;
        cursor *c = &b->at[axis];
        c->cuts = b->placement ? b->placement->shape[axis] - 1 : 0;
        c->out_cuts = b->out_placement && place >= 0 ? b->out_placement->shape[place] - 1 : 0;
        int64_t along = 1;
        for (enter_cell(c, length, 0); c->end < length && along <= TW_MAX_PLACED_BLOCKS; along++)
            enter_cell(c, length, c->end);
        enter_cell(c, length, 0);
        cells *= (double)along;
    }
    if (cells > TW_MAX_PLACED_BLOCKS)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "the placements cut the input into more than the limit of %d blocks",
                       TW_MAX_PLACED_BLOCKS);
    return TW_OK;
}

tw_status tw_add_reduction(tw_job *job, const tw_reduction *r, const tw_target *target) {
    tw_reduce_problem *problem = tw_array_extend(&job->problems, 1, sizeof *problem);
    if (!problem)
        return TW_ERROR_MEMORY;
    TW_TRY(tw_check_reduction(r, problem));
    TW_TRY(tw_check_target_type(target, problem->input));
    TW_TRY(tw_check_target_type(target, problem->working));
    TW_TRY(tw_check_target_type(target, problem->output));
    TW_TRY(check_placement(r->placement, r->x, "the input's placement"));
    TW_TRY(check_placement(r->out_placement, r->out, "the output's placement"));
    builder b = {.job = job,
                 .problem = problem,
                 .placement = r->placement,
                 .out_placement = r->out_placement,
                 .target = target,
                 .rank = problem->rank};
    TW_TRY(enter_first_cell(&b));
    for (bool more = problem->outputs > 0; more; more = next_cell(&b, false))
        TW_TRY(add_region(&b));
    return TW_OK;
}

static void clear_job(void *self) {
    tw_job *job = self;
    free(job->problems.items);
    free(job->regions.items);
    free(job->sources.items);
    free(job->dimensions.items);
}

tw_job *tw_job_create(void) {
    return tw_object_create(sizeof(tw_job), clear_job);
}
