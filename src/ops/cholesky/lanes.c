/* A matrix in each lane, as in MKL's compact layout. Chunk tables map the caller's elements to
 * packed vectors, so one kernel serves either triangle and any strides. */
#include "ops/cholesky/algorithms.h"
#include "ops/cholesky/pivots.h"
#include "simd/subnormals.h"

/* The packed vectors: a sink for unread elements, zeros, L, and then the right-hand sides. */
enum { SINK, ZEROS, TRIANGLE };
_Static_assert(TRIANGLE + TW_MOST_LANE_ORDER * (TW_MOST_LANE_ORDER + TW_MOST_LANE_RHS) <=
                   UINT16_MAX,
               "chunks number vectors in 16 bits");

static bool is_rhs(int operand) {
    return operand == TW_B || operand == TW_X;
}

int64_t tw_lanes_packed_bytes(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    return (TRIANGLE + tw_triangular(p->order) + p->order * p->nrhs) * s->vector_bytes;
}

static int64_t table_bytes(const tw_cholesky_schedule *s, int operand) {
    const int64_t rows = s->problem.order, columns = is_rhs(operand) ? s->problem.nrhs : rows;
    return tw_max(rows * tw_ceil_div(columns, s->lanes), columns * tw_ceil_div(rows, s->lanes)) *
           (int64_t)sizeof(tw_chunk);
}

int64_t tw_lanes_scratch_bytes(const tw_cholesky_schedule *s) {
    return tw_scratch_size(s->group_vectors * tw_lanes_packed_bytes(s)) +
           2 * (tw_scratch_size(table_bytes(s, TW_A)) + tw_scratch_size(table_bytes(s, TW_B)));
}

static int64_t vector_of(int operand, int64_t order, int64_t row, int64_t column) {
    if (is_rhs(operand))
        return TRIANGLE + tw_triangular(order) + column * order + row;
    return column <= row ? TRIANGLE + tw_triangular(row) + column : operand == TW_A ? SINK : ZEROS;
}

/* Chunks run along the smaller stride, and across lines where those are contiguous. A ragged chunk
 * overlaps the one before, to be whole. */
static void list_chunks(const tw_cholesky_work *work, int operand, tw_chunk_table *table) {
    const tw_strided *m = &work->call->operands[operand];
    const tw_loop *rhs = work->call->rhs.loops;
    const int64_t rows = work->s->problem.order, lanes = work->s->lanes;
    const int64_t columns = is_rhs(operand) ? rhs->length : rows, all = rows * columns;
    const int64_t across = is_rhs(operand) ? rhs->strides[operand] : m->column;
    const bool down = columns == 1 || (rows > 1 && llabs(m->row) < llabs(across));
    const int64_t length = down ? rows : columns, pitch = down ? across : m->row;
    table->step = all == 1 ? (int64_t)tw_dtype_size(m->dtype) : down ? m->row : across;
    const int64_t span = pitch == length * table->step ? all : length;
    for (int64_t start = 0, at = 0; start < all; start += span, at += pitch)
        for (int64_t next = 0; next < span; next += lanes) {
            const int64_t first = tw_max(0, tw_min(next, span - lanes));
            tw_chunk *chunk = &table->chunks[table->count];
            *chunk = (tw_chunk){at + first * table->step, (int32_t)tw_min(lanes, span), true, {0}};
            int64_t line = (start + first) / length, place = (start + first) % length;
            for (int j = 0; j < chunk->count; j++) {
                chunk->vectors[j] =
                    (uint16_t)vector_of(operand, rows, down ? place : line, down ? line : place);
                chunk->blank &= chunk->vectors[j] < TRIANGLE;
                place = place + 1 < length ? place + 1 : 0;
                line += !place;
            }
            table->count += !chunk->blank || operand != TW_A;
        }
}

void tw_begin_lanes(tw_tile *tile, tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    work->pitch = tw_lanes_packed_bytes(s);
    work->packed = tw_take_scratch(tile, s->group_vectors * work->pitch);
    for (int64_t i = 0; i < s->group_vectors; i++)
        memset(work->packed + i * work->pitch, 0, (size_t)(TRIANGLE * s->vector_bytes));
    for (int i = 0; i < TW_COUNT_OF(work->tables); i++) {
        work->tables[i].chunks = (tw_chunk *)tw_take_scratch(tile, table_bytes(s, i));
        if (work->call->operands[i].data && (!is_rhs(i) || work->call->problem.nrhs))
            list_chunks(work, i, &work->tables[i]);
    }
}

/* Packs an input, or unpacks an output, `offset` bytes into each matrix of the group. */
static inline void move(const tw_cholesky_work *work, int operand, int64_t offset) {
    const tw_cholesky_schedule *s = work->s;
    const tw_strided *m = &work->call->operands[operand];
    const tw_chunk_table *table = &work->tables[operand];
    const int64_t stride = work->call->items.loops[0].strides[operand];
    char *packed = work->packed;
    for (int64_t first = 0; table->count && first < work->item.count;
         first += s->lanes, packed += work->pitch) {
        const tw_lanes lanes = {m->data + work->item.at[operand] + offset + first * stride,
                                m->dtype,
                                tw_min(s->lanes, work->item.count - first),
                                stride,
                                table->step,
                                stride * s->lanes * s->group_vectors};
        if (operand < TW_FACTOR)
            s->kernels->pack_lanes(&lanes, table, packed);
        else
            s->kernels->unpack_lanes(&lanes, table, packed);
    }
}

static void record_pivots(const tw_cholesky_work *work, bool all_good) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &work->call->problem;
    const bool reads = !all_good || work->call->operands[TW_LOGDET].data;
    for (int64_t i = 0; (reads || work->call->operands[TW_INFO].data) && i < work->item.count;
         i++) {
        const char *lane =
            work->packed + i / s->lanes * work->pitch + i % s->lanes * (s->vector_bytes / s->lanes);
        tw_pivots pivots = TW_NO_PIVOTS;
        for (int64_t j = 0; reads && j < p->order; j++)
            tw_take_pivots(&pivots, lane + vector_of(TW_A, p->order, j, j) * s->vector_bytes,
                           p->dtype, 0, 1, p->factors);
        tw_record_pivots(work->call, &work->item, i, &pivots);
    }
}

/* A matrix's bits must not depend on its neighbours, so those that need different floating-point
 * modes run apart. */
static void run_singly(const tw_cholesky_work *work) {
    tw_cholesky_work one = *work;
    one.item.count = 1;
    for (int64_t i = 0; i < work->item.count; i++) {
        tw_run_lanes(&one);
        for (int operand = 0; operand <= TW_INDEX; operand++)
            one.item.at[operand] += work->call->items.loops[0].strides[operand];
    }
}

void tw_run_lanes(const tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &work->call->problem;
    const tw_nest *rhs = &work->call->rhs;
    char *const first = work->packed + TRIANGLE * s->vector_bytes;
    char *const end = first + tw_ceil_div(work->item.count, s->lanes) * work->pitch;
    const int64_t triangle_bytes = tw_triangular(p->order) * s->vector_bytes;
    bool all_good = true;
    move(work, TW_A, 0);
    if (p->factors && p->order) {
        const int64_t tiny =
            s->kernels->count_tiny_lanes(first, work->pitch, p->order, work->item.count);
        if (tiny && tiny < work->item.count) {
            run_singly(work);
            return;
        }
        const unsigned mode = tw_flush_subnormals(!tiny);
        for (char *l = first; l < end; l += work->pitch)
            all_good &= s->kernels->potrf_lanes(l, p->order);
        tw_restore_subnormals(mode);
    }
    move(work, TW_FACTOR, 0);
    for (int64_t outer = 0; p->nrhs && outer < rhs->outer_count; outer++) {
        const tw_nest_group some = tw_group_at(rhs, rhs->loops[0].length, outer);
        move(work, TW_B, some.at[TW_B]);
        for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
            for (char *l = first; p->directions & direction && l < end; l += work->pitch)
                all_good &=
                    s->kernels->trsm_lanes(l, p->order, (tw_direction)direction, work->call->unit,
                                           l + triangle_bytes, some.count);
        move(work, TW_X, some.at[TW_X]);
    }
    record_pivots(work, all_good);
}
