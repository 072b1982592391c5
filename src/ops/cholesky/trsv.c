/* TRSV: substitution for a few right-hand sides, which reads L once, in place and along its
 * contiguous lines. A panel is the block row beside a diagonal square or, if L is column-major, the
 * transposed block column below it. The solve is left-looking where the panel's other unknowns are
 * finished, and otherwise right-looking. */
#include "ops/cholesky/algorithms.h"

/* y -= M x, for vectors `pitch` bytes apart. M's rows or its columns are contiguous. */
static void gemv(const tw_cholesky_schedule *s, tw_gemm_operand m, int64_t rows, int64_t columns,
                 char *x, char *y, int64_t pitch, int64_t count) {
    const int64_t size = s->vector_bytes / s->lanes;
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

void tw_trsv(const tw_cholesky_work *work, tw_direction direction, char *x, int64_t pitch,
             int64_t count, char *square) {
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *given = &work->call->operands[TW_A];
    const int64_t size = s->vector_bytes / s->lanes;
    const int64_t row = work->packed ? size : given->row,
                  column = work->packed ? s->vector_bytes : given->column;
    const bool backward = direction == TW_BACKWARD, by_rows = work->packed || column == size;
    for (int64_t done = 0; done < s->slabs; done++) {
        const int64_t slab = backward ? s->slabs - 1 - done : done;
        const int64_t first = slab * s->lanes, width = tw_rows_in(s, slab, slab + 1);
        char *diagonal = work->packed ? tw_square_at(work, slab, slab)
                                      : given->data + work->item.at[TW_A] + first * (row + column);
        const int64_t from = by_rows ? 0 : first + width,
                      length = by_rows ? first : s->problem.order - from;
        const tw_gemm_operand panel =
            by_rows ? (tw_gemm_operand){diagonal - first * column, row, column, 0}
                    : (tw_gemm_operand){diagonal + width * row, column, row, 0};
        const tw_lanes lanes = {diagonal,
                                s->problem.dtype,
                                width,
                                backward ? column : row,
                                backward ? row : column,
                                (backward ? -s->lanes : s->lanes) * (row + column)};
        char *own = x + first * size, *others = x + from * size;
        if (by_rows != backward)
            gemv(s, panel, width, length, others, own, pitch, count);
        s->kernels->pack_slab(&lanes, width, square);
        for (int64_t j = 0; j < count; j++)
            s->kernels->trsv_square(square, width, direction, work->call->unit, own + j * pitch);
        if (by_rows == backward)
            gemv(s, (tw_gemm_operand){panel.data, panel.column, panel.row, 0}, length, width, own,
                 others, pitch, count);
    }
}
