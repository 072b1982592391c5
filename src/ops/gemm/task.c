/* Runs the pieces of a GEMM schedule. */
#include <string.h>

#include "ops/gemm/schedule.h"
#include "plan/pieces.h"

typedef struct {
    const tw_gemm_schedule *s;
    const tw_gemm_call *call;
    char *scratch;
    /* The piece at hand, and its operands in the caller's memory, as the schedule sees them. */
    tw_gemm_args piece;
    tw_dtype dtypes[TW_GEMM_OPERANDS];
    const char *packed_from[TW_GEMM_C]; /* a broadcast operand is packed once */
    tw_chunk_table tables[TW_GEMM_OPERANDS];
} work;

static tw_compact_matrix compact_operand(const tw_gemm_problem *p, int operand) {
    const int64_t b = TW_FIRST_VECTOR + p->m * p->k, c = b + p->k * p->n;
    return operand == TW_GEMM_A   ? (tw_compact_matrix){p->m, p->k, TW_FULL, TW_FIRST_VECTOR}
           : operand == TW_GEMM_B ? (tw_compact_matrix){p->k, p->n, TW_FULL, b}
                                  : (tw_compact_matrix){p->m, p->n, TW_FULL, c};
}

static tw_compact_group compact_group(const tw_gemm_schedule *s, char *scratch) {
    const tw_gemm_problem *p = &s->problem;
    return (tw_compact_group){s->kernels, s->lanes, s->config.group / s->lanes,
                              (compact_operand(p, TW_GEMM_C).first + p->m * p->n) * s->vector_bytes,
                              scratch};
}

static int64_t kc_vectors(const tw_gemm_schedule *s) {
    return tw_round_up(tw_ceil_div(s->config.kc, s->terms), s->lanes);
}

/* A slab of B's columns. If C is packed, it follows in the same slab. */
static int64_t slab_bytes(const tw_gemm_schedule *s) {
    const int64_t of_c =
        s->config.strategy == TW_GEMM_PACKED ? tw_round_up(s->config.mc, s->lanes) : 0;
    return (kc_vectors(s) + of_c) * s->vector_bytes;
}

int64_t tw_gemm_scratch_bytes(const tw_gemm_schedule *s) {
    const int64_t slabs = tw_ceil_div(s->config.nc, s->lanes);
    if (s->config.strategy == TW_GEMM_PACKED)
        return tw_scratch_size((slabs + 1) * slab_bytes(s));
    if (s->config.strategy != TW_GEMM_LANES)
        return s->config.strategy == TW_GEMM_DOTS || s->problem.layouts[TW_GEMM_B] & TW_BY_ROWS
                   ? 0
                   : tw_scratch_size(slabs * slab_bytes(s));
    const tw_compact_group group = compact_group(s, NULL);
    int64_t bytes = tw_scratch_size(group.vectors * group.pitch);
    for (int i = 0; i < TW_GEMM_OPERANDS; i++)
        bytes += tw_chunk_table_bytes(compact_operand(&s->problem, i), s->lanes);
    return bytes;
}

static void run_lanes(work *w) {
    const tw_gemm_schedule *s = w->s;
    const tw_compact_group group = compact_group(s, w->scratch);
    const int64_t count = w->piece.count;
    char *memory = w->scratch + tw_scratch_size(group.vectors * group.pitch);
    const bool has_tables = w->tables[TW_GEMM_C].chunks;
    tw_gemm_args packed = w->piece;
    packed.count = tw_ceil_div(count, s->lanes);
    for (int i = 0; i < TW_GEMM_OPERANDS; i++) {
        const tw_compact_matrix m = compact_operand(&s->problem, i);
        const tw_gemm_operand *x = &w->piece.x[i];
        if (!has_tables) {
            w->tables[i] = tw_list_chunks(&w->call->operands[i], m, s->lanes, memory);
            memory += tw_chunk_table_bytes(m, s->lanes);
        }
        const bool broadcast = i != TW_GEMM_C && !x->item;
        if (broadcast ? x->data != w->packed_from[i] : i != TW_GEMM_C || w->piece.beta != 0)
            tw_move_compact(&group, &w->tables[i], x->data, w->dtypes[i], x->item,
                            broadcast ? s->lanes : count, true);
        if (broadcast)
            w->packed_from[i] = x->data;
        packed.x[i] = (tw_gemm_operand){w->scratch + m.first * s->vector_bytes, s->vector_bytes,
                                        m.rows * s->vector_bytes, broadcast ? 0 : group.pitch};
    }
    s->kernels->gemm_lanes(&packed);
    tw_move_compact(&group, &w->tables[TW_GEMM_C], w->piece.x[TW_GEMM_C].data, w->dtypes[TW_GEMM_C],
                    w->piece.x[TW_GEMM_C].item, count, false);
}

/* The columns of B, or of C, that are slab `i` of the piece's. */
static tw_lanes columns_of(const work *w, int operand, char *first, int64_t i) {
    const tw_gemm_operand *x = &w->piece.x[operand];
    const int64_t lanes = w->s->lanes;
    return (tw_lanes){first + i * lanes * x->column,
                      w->dtypes[operand],
                      tw_min(lanes, w->piece.n - i * lanes),
                      x->column,
                      x->row,
                      lanes * x->column};
}

static void pack_b(const work *w, char *first, int64_t depth) {
    for (int64_t i = 0; i * w->s->lanes < w->piece.n; i++) {
        const tw_lanes from = columns_of(w, TW_GEMM_B, first, i);
        w->s->factors->pack_slab(&from, depth, w->scratch + i * slab_bytes(w->s));
    }
}

/* A and C stay in place, and so does B if its rows are contiguous. */
static void run_tiles(work *w) {
    const tw_gemm_schedule *s = w->s;
    const tw_gemm_operand *x = w->piece.x;
    const bool packs = !(s->problem.layouts[TW_GEMM_B] & TW_BY_ROWS);
    tw_gemm_args args = w->piece;
    args.count = packs && x[TW_GEMM_B].item ? 1 : w->piece.count;
    args.x[TW_GEMM_B].column = s->vector_bytes;
    if (packs)
        args.x[TW_GEMM_B] = (tw_gemm_operand){w->scratch, s->vector_bytes, slab_bytes(s), 0};
    for (int64_t item = 0; item < w->piece.count; item += args.count)
        for (int64_t pc = 0; !pc || (pc < w->piece.k && tw_poll() == TW_OK); pc += s->config.kc) {
            char *b = x[TW_GEMM_B].data + item * x[TW_GEMM_B].item + pc * x[TW_GEMM_B].row;
            args.k = tw_min(s->config.kc, w->piece.k - pc);
            args.beta = pc ? 1 : w->piece.beta;
            args.x[TW_GEMM_A].data =
                x[TW_GEMM_A].data + item * x[TW_GEMM_A].item + pc * x[TW_GEMM_A].column;
            args.x[TW_GEMM_B].data = packs ? w->scratch : b;
            args.x[TW_GEMM_C].data = x[TW_GEMM_C].data + item * x[TW_GEMM_C].item;
            /* Only a whole B is known by its address. */
            if (packs &&
                (b != w->packed_from[TW_GEMM_B] || s->column_blocks > 1 || args.k < w->piece.k))
                pack_b(w, b, args.k);
            w->packed_from[TW_GEMM_B] = b;
            s->kernels->gemm_tiles(&args);
        }
}

static void run_dots(work *w) {
    w->s->kernels->gemm_dots(&w->piece);
}

/* Among the first `depth` terms of some slabs. */
static bool has_tiny(const tw_gemm_schedule *s, const char *first, int64_t slabs, int64_t depth) {
    return s->widening && s->widening->has_tiny(first, slabs, slab_bytes(s),
                                                tw_round_up(depth, s->terms) * s->lanes);
}

/* BLIS's loops round the kernel of Cholesky's updates, which subtracts. The block of C stays packed
 * until it is complete, so a 16-bit result is rounded once. */
static void run_packed(work *w) {
    const tw_gemm_schedule *s = w->s;
    const tw_gemm_args *p = &w->piece;
    const tw_gemm_operand *a = &p->x[TW_GEMM_A], *b = &p->x[TW_GEMM_B];
    const tw_slabs slabs = {w->scratch, tw_ceil_div(p->n, s->lanes), slab_bytes(s), 0};
    const int64_t c_column = kc_vectors(s), c_at = c_column * s->vector_bytes;
    char *buffer = slabs.first + slabs.count * slabs.pitch;
    for (int64_t i = 0; i < slabs.count; i++)
        memset(slabs.first + i * slabs.pitch + c_at, 0, (size_t)(slabs.pitch - c_at));
    for (int64_t pc = 0; pc < p->k && tw_poll() == TW_OK; pc += s->config.kc) {
        const int64_t depth = tw_min(s->config.kc, p->k - pc);
        pack_b(w, b->data + pc * b->row, depth);
        const bool tiny_b = has_tiny(s, slabs.first, slabs.count, depth);
        for (int64_t row = 0; row < p->m; row += s->lanes) {
            const tw_lanes from = {a->data + row * a->row + pc * a->column,
                                   w->dtypes[TW_GEMM_A],
                                   tw_min(s->lanes, p->m - row),
                                   a->row,
                                   a->column,
                                   s->lanes * a->row};
            s->factors->pack_slab(&from, depth, buffer);
            const tw_dense_kernels *factors =
                tiny_b || has_tiny(s, buffer, 1, depth) ? s->widening->dense : s->factors;
            factors->gemm_slabs(&slabs, c_column + row, from.count, 0, tw_ceil_div(depth, s->terms),
                                buffer);
        }
    }
    for (int64_t i = 0; i < slabs.count; i++) {
        const tw_lanes c = columns_of(w, TW_GEMM_C, p->x[TW_GEMM_C].data, i);
        char *slab = slabs.first + i * slabs.pitch + c_at;
        if (p->beta != 0)
            s->kernels->pack_slab(&c, p->m, buffer);
        s->kernels->axpby(-p->alpha, slab, p->beta, buffer, p->m);
        s->kernels->unpack_slab(&c, p->m, slab);
    }
}

static void take_piece(work *w, int64_t number) {
    const tw_gemm_schedule *s = w->s;
    const tw_gemm_config *c = &s->config;
    const int64_t blocks = s->row_blocks * s->column_blocks,
                  block = blocks > 1 ? number % blocks : 0;
    const tw_nest_group items =
        tw_group_at(&w->call->items, c->group, blocks > 1 ? number / blocks : number);
    const int64_t row = block ? block % s->row_blocks * c->mc : 0;
    const int64_t column = block ? block / s->row_blocks * c->nc : 0;
    w->piece.m = tw_min(c->mc, s->problem.m - row);
    w->piece.n = tw_min(c->nc, s->problem.n - column);
    w->piece.count = items.count;
    for (int i = 0; i < TW_GEMM_OPERANDS; i++) {
        const int given = i == TW_GEMM_C ? i : i ^ c->transposed;
        const tw_strided *m = &w->call->operands[given];
        const int64_t down = c->transposed ? m->column : m->row,
                      across = c->transposed ? m->row : m->column;
        const int64_t at =
            items.at[given] + (i != TW_GEMM_B) * row * down + (i != TW_GEMM_A) * column * across;
        w->piece.x[i] =
            (tw_gemm_operand){m->data + at, down, across, w->call->items.loops[0].strides[given]};
        w->dtypes[i] = m->dtype;
    }
}

void tw_run_gemm_task(tw_tile *tile, int64_t task) {
    static void (*const runs[])(work *) = {run_lanes, run_tiles, run_dots, run_packed};
    const tw_gemm_schedule *s = (const tw_gemm_schedule *)tile->schedule;
    const tw_gemm_call *call = tile->call;
    work w = {s, call, tw_take_scratch(tile, s->schedule.scratch_bytes),
              .piece = {.k = s->problem.k, .alpha = call->alpha, .beta = call->beta}};
    const int64_t count =
        tw_count_groups(&call->items, s->config.group) * s->row_blocks * s->column_blocks;
    for (tw_grain grain = TW_NO_GRAIN; tw_next_grain(tile, task, count, s->grain, &grain);)
        for (int64_t number = grain.first; number < grain.end; number++) {
            take_piece(&w, number);
            runs[s->config.strategy](&w);
            const int64_t bytes = w.piece.count * tw_gemm_block_bytes(s, w.piece.m, w.piece.n);
            tw_note_held(tile, bytes);
            tw_note_exchange(tile, bytes);
        }
}
