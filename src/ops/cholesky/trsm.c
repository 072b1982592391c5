/* Left-looking TRSM in slabs, with the kernels of POTRF's panel, and what is made from it: the
 * inverse, and distances. */
#include "ops/cholesky/algorithms.h"

/* A slab of L from square `least` on, or of its transpose going backward. It is packed into
 * `buffer` unless POTRF has it in that form. Columns are at their places in a slab of whole rows.
 */
static const char *slab_of_triangle(const tw_cholesky_work *work, bool backward, int64_t pivot,
                                    int64_t least, char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const int64_t first = backward ? pivot : least, end = backward ? s->slabs : pivot + 1;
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

/* For an inverse, slab i of the right-hand sides is zero before square `least + i` and is not
 * wanted there, so the work is POTRI's. Otherwise `least` is 0. */
static void substitute(const tw_cholesky_work *work, tw_direction direction, const tw_slabs *rhs,
                       int64_t least, char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const bool backward = direction == TW_BACKWARD, inverts = s->problem.result == TW_INVERSE;
    for (int64_t done = 0; done < s->slabs - least; done++) {
        if (done % 64 == 63 && tw_poll() != TW_OK)
            return;
        const int64_t pivot = backward ? s->slabs - 1 - done : least + done;
        const int64_t column = pivot * s->lanes, width = tw_rows_in(s, pivot, pivot + 1);
        const int64_t active = inverts ? tw_min(rhs->count, pivot - least + 1) : rhs->count;
        const int64_t step = inverts && !backward ? TW_SLABS_AT_ONCE : active;
        const char *l = slab_of_triangle(work, backward, pivot, least, buffer);
        for (int64_t i = 0; i < active; i += step) {
            const tw_slabs some = {rhs->first + i * rhs->pitch, tw_min(step, active - i),
                                   rhs->pitch, 0};
            const int64_t from = (backward ? pivot + 1 : least + i) * s->lanes;
            s->kernels->gemm_slabs(&some, column, width, from, (done - i) * s->lanes,
                                   l + from * s->vector_bytes);
            s->kernels->trsm_slabs(&some, column, width, l + column * s->vector_bytes, direction,
                                   work->call->unit);
        }
    }
}

/* The right-hand sides that are slab `i` of a group's, in the caller's memory. One number for each
 * lies across the lanes, whatever its stride. */
static tw_lanes rhs_source(const tw_cholesky_work *work, int operand, const tw_nest_group *group,
                           int64_t i) {
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *m = &work->call->operands[operand];
    const int64_t stride = work->call->rhs.loops[0].strides[operand];
    const bool is_number = operand == TW_X && s->problem.result >= TW_DISTANCES;
    return (tw_lanes){m->data + work->item.at[operand] + group->at[operand] + i * s->lanes * stride,
                      m->dtype,
                      tw_min(s->lanes, group->count - i * s->lanes),
                      stride,
                      is_number ? llabs(stride) + 1 : m->row,
                      s->rhs_width * stride};
}

/* A mean that all share is packed once. */
static void pack_rhs(const tw_cholesky_work *work, const tw_nest_group *group, const tw_slabs *rhs,
                     char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t i = 0; i < rhs->count; i++) {
        const tw_lanes b = rhs_source(work, TW_B, group, i);
        s->kernels->pack_slab(&b, s->problem.order, rhs->first + i * rhs->pitch);
        if (!work->call->operands[TW_MU].data)
            continue;
        const tw_lanes mean = rhs_source(work, TW_MU, group, i);
        if (i == 0 || mean.stride)
            s->kernels->pack_slab(&mean, s->problem.order, buffer);
        s->kernels->axpby(1, rhs->first + i * rhs->pitch, -1, buffer, s->problem.order);
    }
}

/* What is added to a distance, or to minus half of it. */
static double offset_of(const tw_cholesky_work *work) {
    if (work->s->problem.result != TW_DENSITIES)
        return 0;
    const tw_pivots pivots = tw_read_pivots(work);
    return tw_log_peak_of(&pivots);
}

static void unpack_rhs(const tw_cholesky_work *work, const tw_nest_group *group,
                       const tw_slabs *rhs, char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &s->problem;
    const double offset = offset_of(work);
    char *sum = buffer + s->vector_bytes;
    for (int64_t lane = 0; p->result != TW_SOLUTION && lane < s->lanes; lane++)
        tw_set_real(buffer, p->dtype, lane, offset);
    for (int64_t i = 0; i < rhs->count; i++) {
        const tw_lanes x = rhs_source(work, TW_X, group, i);
        const char *slab = rhs->first + i * rhs->pitch;
        if (p->result == TW_SOLUTION) {
            s->kernels->unpack_slab(&x, p->order, slab);
            continue;
        }
        memcpy(sum, buffer, (size_t)s->vector_bytes);
        s->kernels->add_squares(p->result == TW_DENSITIES ? -0.5 : 1, slab, p->order, sum);
        s->kernels->unpack_slab(&x, 1, sum);
    }
}

/* A group of the identity's columns. Each slab gives X from its diagonal square on, both ways. */
static void invert(const tw_cholesky_work *work, int64_t least, const tw_slabs *rhs, char *buffer) {
    const tw_cholesky_schedule *s = work->s;
    const int64_t skipped = least * s->square_bytes;
    for (int64_t i = 0; i < rhs->count; i++) {
        char *slab =
            memset(rhs->first + i * rhs->pitch + skipped, 0, (size_t)(rhs->pitch - skipped));
        for (int64_t lane = 0; lane < s->lanes; lane++)
            tw_set_real(slab + i * s->square_bytes, s->problem.dtype, lane * (s->lanes + 1), 1);
    }
    substitute(work, TW_FORWARD, rhs, least, buffer);
    substitute(work, TW_BACKWARD, rhs, least, buffer);
    for (int64_t slab = least; slab < least + rhs->count; slab++) {
        char *square = rhs->first + (slab - least) * rhs->pitch + slab * s->square_bytes;
        const tw_lanes rows = tw_slab_source(work, TW_X, false, slab, slab * s->lanes);
        s->kernels->mirror_square(square);
        s->kernels->unpack_slab(&rows, tw_rows_in(s, slab, s->slabs), square);
        if (slab == s->slabs - 1)
            break;
        const tw_lanes columns = tw_slab_source(work, TW_X, true, slab, (slab + 1) * s->lanes);
        s->kernels->unpack_slab(&columns, tw_rows_in(s, slab + 1, s->slabs),
                                square + s->square_bytes);
    }
}

static void copy_vector(const tw_cholesky_problem *p, char *to, int64_t to_step, const char *from,
                        int64_t from_step) {
    const int64_t order = p->order;
    if (p->dtype == TW_F32)
        for (int64_t i = 0; i < order; i++)
            memcpy(to + i * to_step, from + i * from_step, sizeof(float));
    else
        for (int64_t i = 0; i < order; i++)
            memcpy(to + i * to_step, from + i * from_step, sizeof(double));
}

static void solve_vectors(const tw_cholesky_work *work, const tw_nest_group *group, char *x,
                          char *square) {
    const tw_cholesky_problem *p = &work->s->problem;
    const int64_t pitch = work->s->slabs * work->s->vector_bytes,
                  size = (int64_t)tw_dtype_size(p->dtype);
    const tw_lanes b = rhs_source(work, TW_B, group, 0), to = rhs_source(work, TW_X, group, 0);
    const tw_lanes mean =
        work->call->operands[TW_MU].data ? rhs_source(work, TW_MU, group, 0) : (tw_lanes){0};
    memset(x, 0, (size_t)(group->count * pitch));
    const bool copies =
        p->result == TW_SOLUTION && !mean.data && b.dtype == p->dtype && to.dtype == p->dtype;
    for (int64_t j = 0; copies && j < group->count; j++)
        copy_vector(p, x + j * pitch, size, b.data + j * b.stride, b.step);
    for (int64_t j = 0; !copies && j < group->count; j++)
        for (int64_t i = 0; i < p->order; i++)
            tw_set_real(x + j * pitch, p->dtype, i,
                        tw_get_real(b.data + j * b.stride + i * b.step, b.dtype, 0) -
                            (mean.data ? tw_get_real(mean.data + j * mean.stride + i * mean.step,
                                                     mean.dtype, 0)
                                       : 0));
    for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
        if (p->directions & direction)
            tw_trsv(work, (tw_direction)direction, x, pitch, group->count, square);
    for (int64_t j = 0; copies && j < group->count; j++)
        copy_vector(p, to.data + j * to.stride, to.step, x + j * pitch, size);
    const double offset = offset_of(work);
    for (int64_t j = 0; !copies && j < group->count; j++) {
        double sum = 0;
        for (int64_t i = 0; i < p->order; i++) {
            const double value = tw_get_real(x + j * pitch, p->dtype, i);
            sum += value * value;
            if (p->result == TW_SOLUTION)
                tw_set_real(to.data + j * to.stride + i * to.step, to.dtype, 0, value);
        }
        if (p->result != TW_SOLUTION)
            tw_set_real(to.data + j * to.stride, to.dtype, 0,
                        p->result == TW_DENSITIES ? offset - sum / 2 : sum);
    }
}

/* Of a given L. Unlike the pivots' product, this is no dependency chain. */
static bool is_singular(const tw_cholesky_work *work) {
    const tw_strided l = work->call->operands[TW_A];
    const char *first = l.data + work->item.at[TW_A];
    bool singular = false;
    for (int64_t i = 0, order = work->s->problem.order; i < order; i++)
        singular |= tw_get_real(first + i * (l.row + l.column), l.dtype, 0) == 0;
    return singular;
}

int64_t tw_trsm_group(const tw_cholesky_work *work, int64_t group, char *scratch) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_call *call = work->call;
    const tw_strided *l = &call->operands[TW_A];
    const tw_nest_group some = tw_group_at(&call->rhs, s->rhs_width, group);
    const int64_t pitch = s->slabs * s->square_bytes, size = s->vector_bytes / s->lanes;
    const tw_slabs rhs = {scratch + pitch, tw_ceil_div(some.count, s->lanes), pitch, 0};
    const bool has_lines =
        work->packed || (l->dtype == s->problem.dtype && (l->row == size || l->column == size));
    if (s->problem.result == TW_INVERSE) {
        invert(work, group * s->rhs_width / s->lanes, &rhs, scratch);
    } else if (has_lines && tw_solves_vectors(s, some.count)) {
        solve_vectors(work, &some, rhs.first, scratch);
    } else {
        pack_rhs(work, &some, &rhs, scratch);
        for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
            if (call->problem.directions & direction)
                substitute(work, (tw_direction)direction, &rhs, 0, scratch);
        unpack_rhs(work, &some, &rhs, scratch);
    }
    if (!work->packed && !call->unit && group == 0) {
        const bool reads = call->operands[TW_LOGDET].data || is_singular(work);
        const tw_pivots pivots = reads ? tw_read_pivots(work) : TW_NO_PIVOTS;
        tw_record_pivots(call, &work->item, 0, &pivots);
    }
    return some.count;
}
