/* Cholesky with a matrix in each lane. The packed vectors hold L, and then B, the mean and X, as
 * far as the call needs them apart. */
#include "ops/cholesky/algorithms.h"

/* With `nrhs` right-hand sides. An operand that is packed over another has the same `first`. */
static tw_compact_matrix compact_operand(const tw_cholesky_problem *p, int operand, int64_t nrhs) {
    const int64_t n = p->order, b = TW_FIRST_VECTOR + tw_triangular(n), size = n * p->nrhs;
    if (operand == TW_A || operand == TW_FACTOR)
        return (tw_compact_matrix){n, n, operand == TW_A ? TW_UPPER_UNREAD : TW_UPPER_ZERO,
                                   TW_FIRST_VECTOR};
    if (p->result == TW_INVERSE)
        return (tw_compact_matrix){n, operand == TW_X ? n : 0, TW_SYMMETRIC, TW_FIRST_VECTOR};
    if (p->result == TW_SOLUTION || operand == TW_B)
        return (tw_compact_matrix){n, operand == TW_MU ? 0 : nrhs, TW_FULL, b};
    return operand == TW_MU ? (tw_compact_matrix){n, nrhs, TW_FULL, b + size}
                            : (tw_compact_matrix){1, nrhs, TW_FULL, b + 2 * size};
}

int64_t tw_lanes_packed_bytes(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const tw_compact_matrix x = compact_operand(p, TW_X, p->nrhs);
    return (x.first + (x.storage == TW_FULL ? x.rows * x.columns : tw_triangular(x.rows))) *
           s->vector_bytes;
}

static int64_t table_bytes(const tw_cholesky_schedule *s, int operand) {
    return tw_chunk_table_bytes(compact_operand(&s->problem, operand, s->problem.nrhs), s->lanes);
}

int64_t tw_lanes_scratch_bytes(const tw_cholesky_schedule *s) {
    int64_t bytes = tw_scratch_size(s->group_vectors * tw_lanes_packed_bytes(s));
    for (int i = 0; i < TW_INFO; i++)
        bytes += table_bytes(s, i);
    return bytes;
}

void tw_begin_lanes(tw_tile *tile, tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const tw_loop *rhs = work->call->rhs.loops;
    const int64_t pitch = tw_lanes_packed_bytes(s),
                  nrhs = work->call->problem.nrhs ? rhs->length : 0;
    work->group = (tw_compact_group){s->kernels, s->lanes, s->group_vectors, pitch,
                                     tw_take_scratch(tile, s->group_vectors * pitch)};
    for (int64_t i = 0; i < s->group_vectors; i++)
        memset(work->group.packed + i * pitch, 0, (size_t)(TW_FIRST_VECTOR * s->vector_bytes));
    for (int i = 0; i < TW_INFO; i++) {
        char *memory = tw_take_scratch(tile, table_bytes(s, i));
        tw_strided m = work->call->operands[i];
        m.column = i == TW_A || i == TW_FACTOR ? m.column : rhs->strides[i];
        if (m.data)
            work->tables[i] =
                tw_list_chunks(&m, compact_operand(&s->problem, i, nrhs), s->lanes, memory);
    }
}

/* Packs an input, or unpacks an output, `offset` bytes into each matrix of the group. */
static inline void move(const tw_cholesky_work *work, int operand, int64_t offset) {
    const tw_strided *m = &work->call->operands[operand];
    if (m->data)
        tw_move_compact(&work->group, &work->tables[operand],
                        m->data + work->item.at[operand] + offset, m->dtype,
                        work->call->items.loops[0].strides[operand], work->item.count,
                        operand < TW_FACTOR);
}

/* Where an operand of one of the group's matrices begins. */
static char *lane_of(const tw_cholesky_work *work, int operand, int64_t member) {
    const tw_cholesky_schedule *s = work->s;
    return work->group.packed + member / s->lanes * work->group.pitch +
           member % s->lanes * (s->vector_bytes / s->lanes) +
           compact_operand(&s->problem, operand, 0).first * s->vector_bytes;
}

static tw_pivots read_pivots(const tw_cholesky_work *work, int64_t member) {
    const tw_cholesky_problem *p = &work->s->problem;
    const char *l = lane_of(work, TW_A, member);
    tw_pivots pivots = TW_NO_PIVOTS;
    for (int64_t j = 0; j < p->order; j++)
        tw_take_pivots(&pivots, l + (tw_triangular(j) + j) * work->s->vector_bytes, p->dtype, 0, 1,
                       p->factors);
    return pivots;
}

static void record_pivots(const tw_cholesky_work *work, bool all_good) {
    const bool reads = !all_good || work->call->operands[TW_LOGDET].data;
    for (int64_t i = 0; (reads || work->call->operands[TW_INFO].data) && i < work->item.count;
         i++) {
        const tw_pivots pivots = reads ? read_pivots(work, i) : TW_NO_PIVOTS;
        tw_record_pivots(work->call, &work->item, i, &pivots);
    }
}

/* From the solutions in B to distances or log-densities in X. */
static void add_squares(const tw_cholesky_work *work, int64_t nrhs) {
    const tw_cholesky_schedule *s = work->s;
    const bool densities = s->problem.result == TW_DENSITIES;
    for (int64_t first = 0; first < work->item.count; first += s->lanes) {
        char *x = lane_of(work, TW_X, first);
        const char *b = lane_of(work, TW_B, first);
        memset(x, 0, (size_t)s->vector_bytes);
        for (int64_t i = 0; densities && i < tw_min(s->lanes, work->item.count - first); i++) {
            const tw_pivots pivots = read_pivots(work, first + i);
            tw_set_real(x, s->problem.dtype, i, tw_log_peak_of(&pivots));
        }
        for (int64_t j = 1; j < nrhs; j++)
            memcpy(x + j * s->vector_bytes, x, (size_t)s->vector_bytes);
        for (int64_t j = 0; j < nrhs; j++)
            s->kernels->add_squares(densities ? -0.5 : 1,
                                    b + j * s->problem.order * s->vector_bytes, s->problem.order,
                                    x + j * s->vector_bytes);
    }
}

/* For one inner loop's right-hand sides. False if some triangle may be singular. */
static bool solve(const tw_cholesky_work *work, char *first, const char *end,
                  const tw_nest_group *some) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &s->problem;
    const int64_t b = tw_triangular(p->order) * s->vector_bytes, pitch = work->group.pitch;
    bool all_good = true;
    move(work, TW_B, some->at[TW_B]);
    move(work, TW_MU, some->at[TW_MU]);
    for (char *l = first; work->tables[TW_MU].count && l < end; l += pitch)
        s->kernels->axpby(1, l + b, -1, l + b + p->order * p->nrhs * s->vector_bytes,
                          p->order * some->count);
    for (int direction = TW_FORWARD; direction <= TW_BACKWARD; direction++)
        for (char *l = first; p->directions & direction && l < end; l += pitch)
            all_good &= s->kernels->trsm_lanes(l, p->order, (tw_direction)direction,
                                               work->call->unit, l + b, some->count);
    if (p->result != TW_SOLUTION)
        add_squares(work, some->count);
    move(work, TW_X, some->at[TW_X]);
    return all_good;
}

/* POTRI overwrites the pivots, so a solve for no right-hand sides checks given ones first. */
static void invert(const tw_cholesky_work *work, char *first, const char *end, bool all_good) {
    const tw_cholesky_schedule *s = work->s;
    for (char *l = first; !s->problem.factors && l < end; l += work->group.pitch)
        all_good &= s->kernels->trsm_lanes(l, s->problem.order, TW_FORWARD, false, l, 0);
    record_pivots(work, all_good);
    for (char *l = first; l < end; l += work->group.pitch)
        s->kernels->potri_lanes(l, s->problem.order);
    move(work, TW_X, 0);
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
    char *const first = work->group.packed + TW_FIRST_VECTOR * s->vector_bytes;
    char *const end = first + tw_ceil_div(work->item.count, s->lanes) * work->group.pitch;
    bool all_good = true;
    move(work, TW_A, 0);
    if (p->factors && p->order) {
        const int64_t tiny =
            s->kernels->count_tiny_lanes(first, work->group.pitch, p->order, work->item.count);
        if (tiny && tiny < work->item.count) {
            run_singly(work);
            return;
        }
        tw_flush_subnormals(work->flushing, !tiny);
        for (char *l = first; l < end; l += work->group.pitch)
            all_good &= s->kernels->potrf_lanes(l, p->order);
        tw_end_potrf(work);
    }
    move(work, TW_FACTOR, 0);
    if (p->result == TW_INVERSE) {
        invert(work, first, end, all_good);
        return;
    }
    for (int64_t outer = 0; p->nrhs && outer < rhs->outer_count; outer++) {
        const tw_nest_group some = tw_group_at(rhs, rhs->loops[0].length, outer);
        all_good &= solve(work, first, end, &some);
    }
    record_pivots(work, all_good);
}
