#include "ops/cholesky/lanes.h"

#include "format/element.h"
#include "ops/cholesky/pivots.h"

/* The packed vectors: one that takes what is not wanted, one of zeros, L, and right-hand sides. */
enum { RUBBISH, ZEROS, TRIANGLE };

enum { MOST_GROUP_VECTORS = 8 };

static const int moved[] = {TW_A, TW_FACTOR, TW_B, TW_X};

static int64_t packed_bytes(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    return (TRIANGLE + tw_triangle_of(p->order) + p->order * p->sides) * s->vector_bytes;
}

static int64_t table_bytes(const tw_cholesky_schedule *s, int operand) {
    const int64_t rows = s->problem.order, columns = operand < TW_B ? rows : s->problem.sides;
    return tw_max(rows * tw_ceil_div(columns, s->lanes), columns * tw_ceil_div(rows, s->lanes)) *
           (int64_t)sizeof(tw_chunk);
}

/* A small factor is one chain of square roots and divisions. A core overlaps it with the next only
 * if no move stands between them. */
int64_t tw_group_vectors_for(const tw_cholesky_schedule *s) {
    const tw_target *target = &s->schedule.target;
    const int64_t fit = tw_has_caches(target) * target->level[0].bytes / 8 / packed_bytes(s);
    const int64_t each = s->problem.items / s->lanes / target->tiles;
    return tw_max(1, tw_min(tw_min(fit, each / MOST_GROUP_VECTORS), MOST_GROUP_VECTORS));
}

int64_t tw_lane_scratch_bytes(const tw_cholesky_schedule *s) {
    int64_t bytes = tw_scratch_size(s->group_vectors * packed_bytes(s));
    for (int i = 0; i < TW_COUNT_OF(moved); i++)
        bytes += tw_scratch_size(table_bytes(s, moved[i]));
    return bytes;
}

static int64_t vector_of(int operand, int64_t order, int64_t row, int64_t column) {
    if (operand >= TW_B)
        return TRIANGLE + tw_triangle_of(order) + column * order + row;
    return column <= row     ? TRIANGLE + tw_triangle_of(row) + column
           : operand == TW_A ? RUBBISH
                             : ZEROS;
}

/* Chunks run along the nearer stride, and on from line to line where those follow each other. A
 * ragged one steps back to be whole, if there is room. */
static void list_chunks(const tw_lane_work *work, int operand, struct tw_chunks *table) {
    const tw_operand *m = &work->call->operands[operand];
    const tw_axis *run = &work->call->sides.axes[0];
    const int64_t rows = work->s->problem.order, lanes = work->s->lanes;
    const int64_t columns = operand < TW_B ? rows : run->length;
    const int64_t across = operand < TW_B ? m->column : run->strides[operand];
    const bool down = columns == 1 || (rows > 1 && llabs(m->row) < llabs(across));
    const int64_t length = down ? rows : columns, pitch = down ? across : m->row;
    const int64_t all = rows * columns;
    table->step = all == 1 ? (int64_t)tw_dtype_size(m->dtype) : down ? m->row : across;
    const int64_t span = pitch == length * table->step ? all : length;
    uint16_t vectors[TW_MOST_LANE_ORDER * TW_MOST_LANE_ORDER];
    for (int64_t line = 0, i = 0; i < all; line++)
        for (int64_t place = 0; place < length; place++)
            vectors[i++] =
                (uint16_t)vector_of(operand, rows, down ? place : line, down ? line : place);
    for (int64_t start = 0, at = 0; start < all; start += span, at += pitch)
        for (int64_t next = 0; next < span; next += lanes) {
            const int64_t first = tw_max(0, tw_min(next, span - lanes));
            tw_chunk *chunk = &table->list[table->count];
            *chunk = (tw_chunk){at + first * table->step, (int32_t)tw_min(lanes, span), true, {0}};
            unsigned any = 0;
            for (int j = 0; j < chunk->count; j++)
                /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): span divides all */
                any |= chunk->vectors[j] = vectors[start + first + j];
            chunk->blank = any < TRIANGLE;
            table->count += !chunk->blank || operand != TW_A;
        }
}

void tw_begin_lanes(tw_tile *tile, tw_lane_work *work) {
    const tw_cholesky_schedule *s = (const tw_cholesky_schedule *)tile->schedule;
    const int64_t pitch = packed_bytes(s);
    *work = (tw_lane_work){
        s, tile->call, tw_take_scratch(tile, s->group_vectors * pitch), pitch, {{0}}};
    for (int64_t i = 0; i < s->group_vectors; i++)
        memset(work->packed + i * pitch, 0, (size_t)(TRIANGLE * s->vector_bytes));
    for (int i = 0; i < TW_COUNT_OF(moved); i++) {
        struct tw_chunks *table = &work->tables[moved[i]];
        table->list = (tw_chunk *)tw_take_scratch(tile, table_bytes(s, moved[i]));
        if (work->call->operands[moved[i]].data && (moved[i] < TW_B || work->call->problem.sides))
            list_chunks(work, moved[i], table);
    }
}

static inline void move(const tw_lane_work *work, int operand, const tw_item_group *group,
                        int64_t further) {
    const tw_operand *m = &work->call->operands[operand];
    const struct tw_chunks *table = &work->tables[operand];
    const int64_t stride = work->call->items.axes[0].strides[operand];
    const int64_t width = work->s->lanes;
    const tw_triangle_kernel *kernel = work->s->set->triangle;
    char *packed = work->packed;
    for (int64_t first = 0; table->count && first < group->count;
         first += width, packed += work->pitch) {
        const tw_lanes lanes = {m->data + group->at[operand] + further + first * stride,
                                m->dtype,
                                tw_min(width, group->count - first),
                                stride,
                                table->step,
                                stride * width * work->s->group_vectors};
        if (operand == TW_A || operand == TW_B)
            kernel->gather(&lanes, table->list, table->count, packed);
        else
            kernel->scatter(&lanes, table->list, table->count, packed);
    }
}

static void record_pivots(const tw_lane_work *work, const tw_item_group *group, bool sound) {
    const tw_cholesky_call *call = work->call;
    const tw_cholesky_problem *p = &call->problem;
    const bool looks = !sound || call->operands[TW_LOGDET].data;
    const int64_t lanes = work->s->lanes;
    for (int64_t member = 0; (looks || call->operands[TW_INFO].data) && member < group->count;
         member++) {
        tw_pivots pivots = TW_NO_PIVOTS;
        for (int64_t i = 0; looks && i < p->order; i++)
            tw_take_pivot(&pivots,
                          tw_get_real(work->packed + member / lanes * work->pitch, p->dtype,
                                      vector_of(TW_A, p->order, i, i) * lanes + member % lanes),
                          p->factors);
        tw_record_pivots(call, group, member, &pivots);
    }
}

void tw_run_lanes(const tw_lane_work *work, const tw_item_group *group) {
    const tw_cholesky_problem *p = &work->call->problem;
    const tw_triangle_kernel *kernel = work->s->set->triangle;
    const tw_walk *walk = &work->call->sides;
    char *const first = work->packed + TRIANGLE * work->s->vector_bytes;
    const int64_t end = tw_ceil_div(group->count, work->s->lanes) * work->pitch;
    const int64_t sides = tw_triangle_of(p->order) * work->s->vector_bytes;
    bool sound = true;
    move(work, TW_A, group, 0);
    for (int64_t at = 0; p->factors && p->order && at < end; at += work->pitch)
        sound &= kernel->factor_lanes(first + at, p->order);
    move(work, TW_FACTOR, group, 0);
    for (int64_t run = 0; p->sides && run < walk->runs; run++) {
        const tw_item_group some = tw_group_at(walk, walk->axes[0].length, run);
        move(work, TW_B, group, some.at[TW_B]);
        for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
            for (int64_t at = 0; p->directions & direction && at < end; at += work->pitch)
                sound &= kernel->solve_lanes(first + at, p->order, (tw_direction)direction,
                                             work->call->unit, first + at + sides, some.count);
        move(work, TW_X, group, some.at[TW_X]);
    }
    record_pivots(work, group, sound);
}
