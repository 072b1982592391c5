/* Left-looking TRSM in slabs, with the kernels of POTRF's panel. */
#include "ops/cholesky/algorithms.h"
#include "ops/cholesky/pivots.h"

/* A slab of L, or of its transpose going backward. It is packed into `buffer` unless POTRF has it
 * in that form. Columns are at their places in a slab of whole rows. */
static const char *slab_of_triangle(const tw_cholesky_work *work, bool backward, int64_t pivot,
                                    char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const int64_t first = backward ? pivot : 0, end = backward ? s->slabs : pivot + 1;
    if (!work->packed) {
        tw_lanes from = tw_slab_source(work, TW_A, backward, pivot, first * s->lanes);
        from.ahead = backward ? -from.ahead : from.ahead;
        s->kernels->pack_slab(&from, tw_rows_in(s, first, end), buffer + first * s->square_bytes);
        return buffer;
    }
    for (int64_t slab = first; backward && slab < end; slab++) {
        const tw_lanes from = {
            tw_square_at(work, slab, pivot), s->problem.dtype, s->lanes, s->vector_bytes,
            s->vector_bytes / s->lanes,      -s->square_bytes};
        s->kernels->pack_slab(&from, tw_rows_in(s, slab, slab + 1),
                              buffer + slab * s->square_bytes);
    }
    return backward ? buffer : tw_square_at(work, pivot, 0);
}

static void substitute(const tw_cholesky_work *work, tw_direction direction, const tw_slabs *rhs,
                       char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const bool backward = direction == TW_BACKWARD;
    for (int64_t done = 0; done < s->slabs; done++) {
        if (done % 64 == 63 && tw_poll() != TW_OK)
            return;
        const int64_t pivot = backward ? s->slabs - 1 - done : done;
        const int64_t column = pivot * s->lanes, width = tw_rows_in(s, pivot, pivot + 1);
        const int64_t from = backward ? column + s->lanes : 0;
        const char *l = slab_of_triangle(work, backward, pivot, buffer);
        s->kernels->gemm_slabs(rhs, column, width, from, done * s->lanes,
                               l + from * s->vector_bytes);
        s->kernels->trsm_slabs(rhs, column, width, l + column * s->vector_bytes, direction,
                               work->call->unit);
    }
}

/* Packs B, or unpacks X. */
static void move_rhs(const tw_cholesky_work *work, int operand, const tw_nest_group *group,
                     const tw_slabs *rhs) {
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *m = &work->call->operands[operand];
    const int64_t stride = work->call->rhs.loops[0].strides[operand];
    char *data = m->data + work->item.at[operand] + group->at[operand];
    for (int64_t i = 0; i < rhs->count; i++) {
        const tw_lanes lanes = {data + i * s->lanes * stride,
                                m->dtype,
                                tw_min(s->lanes, group->count - i * s->lanes),
                                stride,
                                m->row,
                                s->rhs_width * stride};
        if (operand == TW_B)
            s->kernels->pack_slab(&lanes, s->problem.order, rhs->first + i * rhs->pitch);
        else
            s->kernels->unpack_slab(&lanes, s->problem.order, rhs->first + i * rhs->pitch);
    }
}

int64_t tw_trsm_group(const tw_cholesky_work *work, int64_t group, char *scratch) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_call *call = work->call;
    const tw_nest_group some = tw_group_at(&call->rhs, s->rhs_width, group);
    const int64_t pitch = s->slabs * s->square_bytes;
    const tw_slabs rhs = {scratch + pitch, tw_ceil_div(some.count, s->lanes), pitch, 0};
    move_rhs(work, TW_B, &some, &rhs);
    for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
        if (call->problem.directions & direction)
            substitute(work, (tw_direction)direction, &rhs, scratch);
    move_rhs(work, TW_X, &some, &rhs);
    if (!work->packed && !call->unit && group == 0) {
        const tw_strided *l = &call->operands[TW_A];
        tw_pivots pivots = TW_NO_PIVOTS;
        tw_take_pivots(&pivots, l->data + work->item.at[TW_A], l->dtype, l->row + l->column,
                       call->problem.order, false);
        tw_record_pivots(call, &work->item, 0, &pivots);
    }
    return some.count;
}
