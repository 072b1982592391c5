/* TRSV: substitution for a few right-hand sides, which reads L once, in place and along its
 * contiguous lines. A panel is the block row beside a diagonal square or, if L is column-major, the
 * transposed block column below it. The solve is left-looking where the panel's other unknowns are
 * finished, and otherwise right-looking. */
#include "ops/cholesky/algorithms.h"

/* x[to] -= M x[from], for vectors `pitch` bytes apart. M's rows or its columns are contiguous. */
static void gemv(const tw_cholesky_schedule *s, tw_gemm_operand m, tw_range to, tw_range from,
                 char *vectors, int64_t pitch, int64_t count) {
    const int64_t size = s->vector_bytes / s->lanes;
    const int64_t rows = to.end - to.first, columns = from.end - from.first;
    char *x = vectors + from.first * size, *y = vectors + to.first * size;
    if (!rows || !columns)
        return;
    if (m.column == size)
        s->kernels->gemm_dots(&(tw_gemm_args){
            {m, {x, size, pitch, 0}, {y, size, pitch, 0}}, rows, count, columns, 1, -1, 1});
    else
        s->kernels->gemm_tiles(&(tw_gemm_args){
            {{x, pitch, size, 0}, {m.data, m.column, s->vector_bytes, 0}, {y, pitch, size, 0}},
            count,
            rows,
            columns,
            1,
            -1,
            1});
}

/* The slabs that a right-looking solve applies together once `solved` are known, as a recursive one
 * would: a power of two. They update as many others or, at the limit, all that are left. */
static int64_t slabs_to_apply(int64_t solved, int64_t most) {
    return tw_min(solved & -solved, most);
}

void tw_trsv(const tw_cholesky_work *work, tw_direction direction, char *x, int64_t pitch,
             int64_t count, char *square) {
    enum { MOST_COLUMNS = 8 }; /* of one update: they may all fall in one set of L1 */
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *given = &work->call->operands[TW_A];
    const int64_t size = s->vector_bytes / s->lanes, order = s->problem.order;
    const int64_t row = work->packed ? size : given->row,
                  column = work->packed ? s->vector_bytes : given->column;
    const bool backward = direction == TW_BACKWARD, by_rows = work->packed || column == size;
    /* The strides of the triangle that is solved with: L, or its transpose. */
    const int64_t down = backward ? column : row, across = backward ? row : column;
    const int64_t most = work->packed ? 1 : tw_max(MOST_COLUMNS / s->lanes, 1);
    for (int64_t done = 0; done < s->slabs; done++) {
        const int64_t slab = backward ? s->slabs - 1 - done : done;
        const int64_t first = slab * s->lanes, width = tw_rows_in(s, slab, slab + 1),
                      end = first + width;
        char *diagonal = work->packed ? tw_square_at(work, slab, slab)
                                      : given->data + work->item.at[TW_A] + first * (row + column);
        const int64_t applied = slabs_to_apply(done + 1, most) * s->lanes;
        const int64_t reach = applied < most * s->lanes ? applied : order;
        tw_range rows = {first, end},
                 columns = backward ? (tw_range){end, order} : (tw_range){0, first};
        if (by_rows == backward) {
            rows = backward ? (tw_range){tw_max(first - reach, 0), first}
                            : (tw_range){end, tw_min(end + reach, order)};
            columns = backward ? (tw_range){first, tw_min(first + applied, order)}
                               : (tw_range){first + s->lanes - applied, end};
        }
        const tw_gemm_operand panel = {diagonal + (rows.first - first) * down +
                                           (columns.first - first) * across,
                                       down, across, 0};
        const tw_lanes lanes = {diagonal, s->problem.dtype,
                                width,    down,
                                across,   (backward ? -s->lanes : s->lanes) * (row + column)};
        if (by_rows != backward)
            gemv(s, panel, rows, columns, x, pitch, count);
        s->kernels->pack_slab(&lanes, width, square);
        for (int64_t j = 0; j < count; j++)
            s->kernels->trsv_square(square, width, direction, work->call->unit,
                                    x + first * size + j * pitch);
        if (by_rows == backward)
            gemv(s, panel, rows, columns, x, pitch, count);
    }
}
