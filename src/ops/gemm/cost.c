/* The cycles for one piece. Small products are bound by memory under any strategy, so what decides
 * between them is the instructions round the FMAs. */
#include "ops/gemm/schedule.h"

/* In FMAs: a kernel's call, a register tile's start, and a masked store that crosses lines. */
enum { CALL = 60, TILE = 10, STORE = 3 };

static double vectors_in(const tw_gemm_schedule *s, int64_t elements) {
    return (double)tw_ceil_div(elements, s->lanes);
}

/* For each packed vector: a copy, a transposition in registers, or element by element. */
static double move_cycles(const tw_gemm_schedule *s, int operand, int32_t copied) {
    const int32_t layout = s->problem.layouts[operand];
    const double *core = s->schedule.target.core;
    if (layout & copied)
        return 2 * core[TW_MOVED_VECTOR];
    const double shuffles = core[TW_TRANSPOSED_VECTOR] * log2((double)s->lanes) / 7;
    return shuffles + (layout & (TW_BY_ROWS | TW_BY_COLUMNS) ? 0 : (double)s->lanes);
}

static double lanes_cycles(const tw_gemm_schedule *s) {
    const tw_target *target = &s->schedule.target;
    const tw_gemm_problem *p = &s->problem;
    const int64_t elements[] = {p->m * p->k, p->k * p->n, p->m * p->n};
    const double fmas = (double)(p->m * p->n * p->k);
    const double packed = (double)((elements[0] + elements[1] + elements[2]) * s->vector_bytes);
    const double rate = tw_level_for(target, 2 * packed)->rate;
    double cycles = (fmas + (double)elements[2] + 2 * CALL) * target->core[TW_FMA] +
                    (fmas / 2 * (double)s->vector_bytes + 2 * packed) / rate;
    for (int i = 0; i < TW_GEMM_OPERANDS; i++)
        if (!(p->layouts[i] & TW_BROADCAST))
            cycles +=
                (double)(p->layouts[i] & TW_INTERLEAVED ? elements[i]
                                                        : tw_round_up(elements[i], s->lanes)) *
                move_cycles(s, i, TW_INTERLEAVED);
    return cycles * vectors_in(s, s->config.group);
}

/* A's elements are broadcast from memory, which is slow if each has a cache line of its own. Blocks
 * that are read in place from beyond the first cache lose to conflicts and to the TLB. Narrow
 * vectors leave time for that, unless rows share sets or come from memory. */
static double tiles_cycles(const tw_gemm_schedule *s) {
    const tw_gemm_config *c = &s->config;
    const tw_target *target = &s->schedule.target;
    const double *core = target->core, m = (double)c->mc, k = (double)s->problem.k;
    const double vectors = vectors_in(s, c->nc), across = ceil(vectors / TW_SLABS_AT_ONCE);
    const double down = ceil(m / 8), passes = ceil(k / (double)c->kc);
    const double loads =
        m * across * core[TW_VECTOR_LOAD] + 2 * vectors * down * core[TW_VECTOR_LOAD];
    const int64_t row = s->problem.n * (s->vector_bytes / s->lanes);
    const int64_t bytes = tw_gemm_block_bytes(s, s->problem.m, s->problem.n);
    const bool is_large = bytes > tw_blocking_bytes(target) / 4 &&
                          (s->vector_bytes >= TW_CACHE_LINE || row % (TW_PAGE / 2) == 0 ||
                           (double)bytes > tw_cache_bytes(target, 2));
    double cycles = k * fmax(m * vectors * core[TW_FMA], loads) * (is_large ? 1.25 : 1) +
                    passes * (STORE * m * vectors + TILE * down * across) * core[TW_FMA];
    if (s->problem.layouts[TW_GEMM_A] & TW_SCATTERED)
        cycles += m * k * across;
    if (!(s->problem.layouts[TW_GEMM_B] & (TW_BY_ROWS | TW_BROADCAST)))
        cycles += vectors * (vectors_in(s, s->problem.k) * (double)s->lanes *
                                 move_cycles(s, TW_GEMM_B, 0) +
                             CALL * core[TW_FMA]) +
                  passes * CALL * core[TW_FMA];
    return cycles * (double)c->group + passes * across * CALL * core[TW_FMA];
}

static double dots_cycles(const tw_gemm_schedule *s) {
    const tw_gemm_config *c = &s->config;
    const double *core = s->schedule.target.core, rows = (double)tw_round_up(c->mc, 4);
    const double sums =
        vectors_in(s, c->mc) * ((double)s->lanes * move_cycles(s, TW_GEMM_A, 0) + TILE);
    const double scattered = s->problem.layouts[TW_GEMM_C] & TW_BY_COLUMNS ? 0 : 2 * (double)c->mc;
    const double column = rows * (vectors_in(s, s->problem.k) * 2.5 + 2) * core[TW_VECTOR_LOAD];
    return (column + sums + scattered) * (double)(c->nc * c->group) + CALL * core[TW_FMA];
}

static double packed_cycles(const tw_gemm_schedule *s) {
    const tw_gemm_config *c = &s->config;
    const double *core = s->schedule.target.core, lanes = (double)s->lanes;
    const double down = vectors_in(s, c->mc), across = vectors_in(s, c->nc);
    const int64_t steps = tw_ceil_div(s->problem.k, s->terms);
    const double k = vectors_in(s, steps) * lanes,
                 passes = (double)tw_ceil_div(s->problem.k, c->kc);
    const double accumulators = across * (double)tw_round_up(c->mc, s->kernels->slab_columns);
    return (accumulators * ((double)steps + 4 * passes) + 2 * CALL * passes * (down + across)) *
               core[TW_FMA] +
           down * k * (move_cycles(s, TW_GEMM_A, TW_BY_COLUMNS) + 1) +
           across * k * (move_cycles(s, TW_GEMM_B, TW_BY_ROWS) + 1) +
           across * down * lanes * (move_cycles(s, TW_GEMM_C, TW_BY_ROWS) + 4);
}

tw_cycles tw_gemm_piece_cycles(const tw_gemm_schedule *s) {
    static double (*const models[])(const tw_gemm_schedule *) = {lanes_cycles, tiles_cycles,
                                                                 dots_cycles, packed_cycles};
    const tw_target *target = &s->schedule.target;
    const tw_gemm_problem *p = &s->problem;
    const tw_gemm_config *c = &s->config;
    const double bytes = (double)c->group * (double)tw_gemm_block_bytes(s, c->mc, c->nc);
    if (!tw_prices_instructions(target))
        return (tw_cycles){
            bytes / target->exchange_rate,
            tw_half_peak_cycles(target, TW_F32,
                                2 * (double)(c->group * c->mc * c->nc) * (double)p->k),
            0};
    const double all = (double)p->items * (double)tw_gemm_block_bytes(s, p->m, p->n);
    const double rate = tw_has_caches(target)
                            ? tw_level_for(target, all / (double)target->tiles)->rate
                            : target->exchange_rate;
    return (tw_cycles){bytes * target->core[TW_STREAMED] / rate, models[c->strategy](s), 0};
}
