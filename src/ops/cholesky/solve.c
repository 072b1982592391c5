#include "ops/cholesky/solve.h"

#include "ops/cholesky/pivots.h"

/* The rows of L that a slab of pivots has, or of its transpose going backward. Column j of the
 * result is at the same place as in a slab of whole rows. */
static const char *fetch_pivots(const tw_slab_work *work, tw_direction direction, int64_t pivot,
                                char *room) {
    const tw_cholesky_schedule *s = work->s;
    const tw_triangle_kernel *kernel = s->set->triangle;
    const int64_t square = s->lanes * s->vector_bytes;
    const bool backward = direction == TW_BACKWARD;
    const int64_t first = backward ? pivot : 0, end = backward ? s->slabs : pivot + 1;
    if (!work->packed) {
        tw_lanes from = tw_rows_of_slab(work, TW_A, backward, pivot, first * s->lanes);
        from.ahead = backward ? -from.ahead : from.ahead;
        kernel->load(&from, tw_rows_in(s, first, end), room + first * square);
        return room;
    }
    if (!backward)
        return tw_square_at(work, pivot, 0);
    for (int64_t slab = first; slab < end; slab++) {
        const tw_lanes from = {
            tw_square_at(work, slab, pivot), s->set->dtype, s->lanes, s->vector_bytes,
            s->vector_bytes / s->lanes,      -square};
        kernel->load(&from, tw_rows_in(s, slab, slab + 1), room + slab * square);
    }
    return room;
}

static void sweep(const tw_slab_work *work, tw_direction direction, const tw_slabs *sides,
                  char *room) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t done = 0; done < s->slabs; done++) {
        const int64_t pivot = direction == TW_FORWARD ? done : s->slabs - 1 - done;
        const int64_t column = pivot * s->lanes, width = tw_rows_in(s, pivot, pivot + 1);
        const int64_t from = direction == TW_FORWARD ? 0 : column + s->lanes;
        const char *pivots = fetch_pivots(work, direction, pivot, room);
        s->set->triangle->update(sides, column, width, from, done * s->lanes,
                                 pivots + from * s->vector_bytes);
        s->set->triangle->substitute(sides, column, width, pivots + column * s->vector_bytes,
                                     direction, work->call->unit);
    }
}

static void move_sides(const tw_slab_work *work, int operand, const tw_item_group *group,
                       const tw_slabs *sides) {
    const tw_cholesky_schedule *s = work->s;
    const tw_operand *m = &work->call->operands[operand];
    const int64_t stride = work->call->sides.axes[0].strides[operand];
    for (int64_t i = 0; i < sides->count; i++) {
        const tw_lanes lanes = {m->data + work->item.at[operand] + group->at[operand] +
                                    i * s->lanes * stride,
                                m->dtype,
                                tw_min(s->lanes, group->count - i * s->lanes),
                                stride,
                                m->row,
                                tw_sides_at_once(s) * stride};
        if (operand == TW_B)
            s->set->triangle->load(&lanes, s->problem.order, sides->first + i * sides->pitch);
        else
            s->set->triangle->store(&lanes, s->problem.order, sides->first + i * sides->pitch);
    }
}

int64_t tw_solve_in_slabs(const tw_slab_work *work, int64_t group, char *scratch) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_call *call = work->call;
    const tw_item_group some = tw_group_at(&call->sides, tw_sides_at_once(s), group);
    const int64_t pitch = s->slabs * s->lanes * s->vector_bytes;
    const tw_slabs sides = {scratch + pitch, tw_ceil_div(some.count, s->lanes), pitch, 0};
    move_sides(work, TW_B, &some, &sides);
    for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
        if (call->problem.directions & direction)
            sweep(work, (tw_direction)direction, &sides, scratch);
    move_sides(work, TW_X, &some, &sides);
    if (!work->packed && !call->unit && group == 0) {
        const tw_operand *l = &call->operands[TW_A];
        const tw_pivots pivots = tw_read_pivots(l->data + work->item.at[TW_A], l->dtype,
                                                l->row + l->column, call->problem.order);
        tw_record_pivots(call, &work->item, 0, &pivots);
    }
    return some.count;
}
