#include "ops/cholesky/blocks.h"

#include "format/element.h"
#include "ops/cholesky/pivots.h"

/* Of slabs, or of squares along one. */
typedef struct {
    int64_t first, end;
} range;

static range range_of(const tw_cholesky_schedule *s, int64_t block) {
    return (range){block * s->choice.block, tw_min((block + 1) * s->choice.block, s->slabs)};
}

static tw_slabs slabs_in(const tw_slab_work *work, int64_t first, int64_t end) {
    const int64_t square = work->s->lanes * work->s->vector_bytes;
    return (tw_slabs){tw_square_at(work, first, 0), end - first, (first + 1) * square, square};
}

tw_lanes tw_rows_of_slab(const tw_slab_work *work, int operand, bool transposed, int64_t slab,
                         int64_t column) {
    const tw_operand *m = &work->call->operands[operand];
    const int64_t stride = transposed ? m->column : m->row, step = transposed ? m->row : m->column;
    const int64_t lanes = work->s->lanes;
    return (tw_lanes){m->data + work->item.at[operand] + slab * lanes * stride + column * step,
                      m->dtype,
                      tw_rows_in(work->s, slab, slab + 1),
                      stride,
                      step,
                      lanes * stride};
}

static void load_block(const tw_slab_work *work, range rows, range columns) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t slab = rows.first; slab < rows.end; slab++) {
        const tw_lanes from = tw_rows_of_slab(work, TW_A, false, slab, columns.first * s->lanes);
        s->set->triangle->load(&from, tw_rows_in(s, columns.first, tw_min(columns.end, slab + 1)),
                               tw_square_at(work, slab, columns.first));
    }
}

/* With zeros for what is above the diagonal. */
static void store_block(const tw_slab_work *work, range rows, range columns) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t slab = rows.first; slab < rows.end; slab++) {
        const int64_t edge = tw_max(columns.first, tw_min(columns.end, slab + 1));
        const range parts[] = {{columns.first, edge}, {edge, columns.end}};
        for (int i = 0; i < 2; i++) {
            if (parts[i].first == parts[i].end)
                continue;
            const tw_lanes to =
                tw_rows_of_slab(work, TW_FACTOR, false, slab, parts[i].first * s->lanes);
            s->set->triangle->store(&to, tw_rows_in(s, parts[i].first, parts[i].end),
                                    i ? NULL : tw_square_at(work, slab, columns.first));
        }
    }
}

/* Subtracts, from the squares of some rows under one pivot slab, the product of earlier ones. */
static void update(const tw_slab_work *work, range rows, int64_t pivot, range earlier) {
    const tw_cholesky_schedule *s = work->s;
    const tw_slabs slabs = slabs_in(work, tw_max(rows.first, pivot), rows.end);
    s->set->triangle->update(&slabs, pivot * s->lanes, tw_rows_in(s, pivot, pivot + 1),
                             earlier.first * s->lanes, (earlier.end - earlier.first) * s->lanes,
                             tw_square_at(work, pivot, earlier.first));
}

static void finish_block(const tw_slab_work *work, range rows, range columns) {
    const tw_cholesky_schedule *s = work->s;
    for (int64_t pivot = columns.first; pivot < columns.end; pivot++) {
        char *square = tw_square_at(work, pivot, pivot);
        const int64_t width = tw_rows_in(s, pivot, pivot + 1);
        const tw_slabs below = slabs_in(work, tw_max(rows.first, pivot + 1), rows.end);
        update(work, rows, pivot, (range){columns.first, pivot});
        if (pivot >= rows.first)
            s->set->triangle->factor_square(square, width);
        if (below.count)
            s->set->triangle->substitute(&below, pivot * s->lanes, width, square, TW_FORWARD,
                                         false);
    }
}

static double pivot_at(const tw_slab_work *work, int64_t slab, int64_t lane) {
    return tw_get_real(tw_square_at(work, slab, slab), work->call->problem.dtype,
                       lane * (work->s->lanes + 1));
}

static void record_pivots(const tw_slab_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const int64_t last = s->slabs - 1;
    const bool looks = work->call->operands[TW_LOGDET].data ||
                       isnan(pivot_at(work, last, tw_rows_in(s, last, last + 1) - 1));
    tw_pivots pivots = TW_NO_PIVOTS;
    for (int64_t slab = 0; looks && slab < s->slabs; slab++)
        for (int64_t lane = 0; lane < tw_rows_in(s, slab, slab + 1); lane++)
            tw_take_pivot(&pivots, pivot_at(work, slab, lane), true);
    tw_record_pivots(work->call, &work->item, 0, &pivots);
}

void tw_step_block(const tw_slab_work *work, int64_t step, int64_t row, int64_t column) {
    const range rows = range_of(work->s, row), columns = range_of(work->s, column);
    if (step == 0)
        load_block(work, rows, columns);
    if (step < column) {
        for (int64_t pivot = columns.first; pivot < columns.end; pivot++)
            update(work, rows, pivot, range_of(work->s, step));
        return;
    }
    finish_block(work, rows, columns);
    if (work->call->operands[TW_FACTOR].data) {
        store_block(work, rows, columns);
        if (row != column)
            store_block(work, columns, rows);
    }
    if (column == work->s->blocks - 1)
        record_pivots(work);
}

void tw_factor_in_blocks(const tw_slab_work *work) {
    const int64_t blocks = work->s->blocks;
    for (int64_t step = 0; step < blocks; step++)
        for (int64_t column = step; column < blocks; column++)
            for (int64_t row = column; row < blocks; row++)
                tw_step_block(work, step, row, column);
}
