/* Blocked POTRF of one matrix in slabs: right-looking from block to block, and left-looking inside
 * each. A block is packed by the first step that needs it, and unpacked by the last. */
#include "ops/cholesky/algorithms.h"

static tw_range range_of(const tw_cholesky_schedule *s, int64_t block) {
    return (tw_range){block * s->config.block, tw_min((block + 1) * s->config.block, s->slabs)};
}

static tw_slabs slabs_in(const tw_cholesky_work *work, int64_t first, int64_t end) {
    const int64_t square = work->s->square_bytes;
    return (tw_slabs){tw_square_at(work, first, 0), end - first, (first + 1) * square, square};
}

tw_lanes tw_slab_source(const tw_cholesky_work *work, int operand, bool transposed, int64_t slab,
                        int64_t column) {
    const tw_strided *m = &work->call->operands[operand];
    const int64_t stride = transposed ? m->column : m->row, step = transposed ? m->row : m->column;
    const int64_t ahead = work->s->lanes * stride;
    char *first = m->data + work->item.at[operand] + slab * ahead + column * step;
    return (tw_lanes){first, m->dtype, tw_rows_in(work->s, slab, slab + 1), stride, step, ahead};
}

static void pack_block(const tw_cholesky_work *work, tw_range rows, tw_range columns) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t slab = rows.first; slab < rows.end; slab++) {
        const tw_lanes from = tw_slab_source(work, TW_A, false, slab, columns.first * s->lanes);
        s->kernels->pack_slab(&from, tw_rows_in(s, columns.first, tw_min(columns.end, slab + 1)),
                              tw_square_at(work, slab, columns.first));
    }
}

static void unpack_squares(const tw_cholesky_work *work, int64_t slab, tw_range some,
                           const char *from) {
    const tw_lanes to = tw_slab_source(work, TW_FACTOR, false, slab, some.first * work->s->lanes);
    if (some.first < some.end)
        work->s->kernels->unpack_slab(&to, tw_rows_in(work->s, some.first, some.end), from);
}

/* Squares above the diagonal are written as zeros. */
static void unpack_block(const tw_cholesky_work *work, tw_range rows, tw_range columns) {
    for (int64_t slab = rows.first; slab < rows.end; slab++) {
        const int64_t edge = tw_max(columns.first, tw_min(columns.end, slab + 1));
        unpack_squares(work, slab, (tw_range){columns.first, edge},
                       tw_square_at(work, slab, columns.first));
        unpack_squares(work, slab, (tw_range){edge, columns.end}, NULL);
    }
}

/* GEMM, or SYRK on the diagonal: updates one column of squares by the `earlier` columns. */
static void update(const tw_cholesky_work *work, tw_range rows, int64_t pivot, tw_range earlier) {
    const tw_cholesky_schedule *s = work->s;
    const tw_slabs slabs = slabs_in(work, tw_max(rows.first, pivot), rows.end);
    s->kernels->gemm_slabs(&slabs, pivot * s->lanes, tw_rows_in(s, pivot, pivot + 1),
                           earlier.first * s->lanes, (earlier.end - earlier.first) * s->lanes,
                           tw_square_at(work, pivot, earlier.first));
}

/* POTRF of a diagonal block, or TRSM of one below it. */
static void factor_block(const tw_cholesky_work *work, tw_range rows, tw_range columns) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t pivot = columns.first; pivot < columns.end; pivot++) {
        char *square = tw_square_at(work, pivot, pivot);
        const int64_t width = tw_rows_in(s, pivot, pivot + 1);
        const tw_slabs below = slabs_in(work, tw_max(rows.first, pivot + 1), rows.end);
        update(work, rows, pivot, (tw_range){columns.first, pivot});
        if (pivot >= rows.first)
            s->kernels->potrf_square(square, width);
        if (below.count)
            s->kernels->trsm_slabs(&below, pivot * s->lanes, width, square, TW_FORWARD, false);
    }
}

tw_pivots tw_read_pivots(const tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *l = &work->call->operands[TW_A];
    tw_pivots pivots = TW_NO_PIVOTS;
    if (!work->packed)
        tw_take_pivots(&pivots, l->data + work->item.at[TW_A], l->dtype, l->row + l->column,
                       s->problem.order, false);
    for (int64_t slab = 0; work->packed && slab < s->slabs; slab++)
        tw_take_pivots(&pivots, tw_square_at(work, slab, slab), s->problem.dtype,
                       s->vector_bytes + s->vector_bytes / s->lanes, tw_rows_in(s, slab, slab + 1),
                       true);
    return pivots;
}

/* A failure reaches the last pivot, so the others are read only if it shows one. */
static void record_pivots(const tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const int64_t last = s->slabs - 1;
    const bool reads = work->call->operands[TW_LOGDET].data ||
                       isnan(tw_get_real(tw_square_at(work, last, last), s->problem.dtype,
                                         (tw_rows_in(s, last, last + 1) - 1) * (s->lanes + 1)));
    const tw_pivots pivots = reads ? tw_read_pivots(work) : TW_NO_PIVOTS;
    tw_record_pivots(work->call, &work->item, 0, &pivots);
}

/* Zero counts, since a subnormal may be read as that. */
static bool has_tiny_diagonal(const tw_cholesky_work *work) {
    const tw_strided a = work->call->operands[TW_A];
    const char *element = a.data + work->item.at[TW_A];
    const double limit = tw_tiny_diagonal(work->s->problem.dtype);
    for (int64_t i = work->s->problem.order; i > 0; i--, element += a.row + a.column)
        if (tw_get_real(element, a.dtype, 0) < limit)
            return true;
    return false;
}

void tw_potrf_block(const tw_cholesky_work *work, int64_t step, int64_t row, int64_t column) {
    const tw_range rows = range_of(work->s, row), columns = range_of(work->s, column);
    bool *flushes = (bool *)work->packed + tw_slab_offset(work->s, work->s->slabs);
    if (step == 0)
        pack_block(work, rows, columns);
    if (row == 0)
        *flushes = !has_tiny_diagonal(work);
    tw_flush_subnormals(work->flushing, *flushes);
    for (int64_t pivot = columns.first; step < column && pivot < columns.end; pivot++)
        update(work, rows, pivot, range_of(work->s, step));
    if (step == column)
        factor_block(work, rows, columns);
    tw_end_potrf(work);
    if (step < column)
        return;
    if (work->call->operands[TW_FACTOR].data) {
        unpack_block(work, rows, columns);
        if (row != column)
            unpack_block(work, columns, rows);
    }
    if (column == work->s->blocks - 1)
        record_pivots(work);
}
