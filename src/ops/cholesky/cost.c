/* The cost model. Every strategy counts the same events, which one function prices. */
#include "ops/cholesky/cyclic.h"

/* In FMA latencies: a square root, a division and what depends on them. In FMAs: what a register
 * tile spends outside its inner loop, for each accumulator. */
enum { PIVOT_LATENCIES = 9, FMAS_AN_ACCUMULATOR = 7 };

typedef struct {
    double fmas;         /* on whole vectors */
    double accumulators; /* vectors that pass through a register tile */
    double pivots;       /* in one dependency chain */
    double transposed;   /* vectors, to and from the caller's memory */
    double fetched;      /* bytes that a tile without caches must be sent */
    double reused;       /* bytes read from a working set of `working` bytes */
    double working;
} counts;

static tw_cycles price(const tw_cholesky_schedule *s, counts c) {
    const tw_target *target = &s->schedule.target;
    const double *core = target->core;
    if (!tw_prices_instructions(target))
        return (tw_cycles){
            c.fetched / target->exchange_rate,
            tw_half_peak_cycles(target, TW_F32, 2 * (double)s->lanes * (c.fmas + c.accumulators)),
            0};
    const tw_level *level = tw_level_for(target, c.working / core[TW_USABLE]);
    return (tw_cycles){c.transposed * core[TW_TRANSPOSED_VECTOR] +
                           c.fetched / target->exchange_rate +
                           c.reused * core[TW_STREAMED] / level->rate,
                       (c.fmas + FMAS_AN_ACCUMULATOR * c.accumulators) * core[TW_FMA] +
                           c.pivots * PIVOT_LATENCIES * core[TW_FMA_LATENCY],
                       0};
}

static double passes_of(const tw_cholesky_problem *p) {
    return __builtin_popcount((unsigned)p->directions);
}

/* An update loads a vector for every two FMAs, and a solve two for each. */
tw_cycles tw_lanes_cycles(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const bool inverts = p->result == TW_INVERSE;
    const double n = (double)p->order, nrhs = inverts ? 0 : (double)p->nrhs,
                 lanes = (double)s->lanes;
    const double triangle = n * (n + 1) / 2, factoring = p->factors * n * n * n / 6;
    const double solving = inverts ? n * n * n / 3 : passes_of(p) * nrhs * triangle,
                 vector = (double)s->vector_bytes;
    const double moved = fmax(lanes, fmin(n * n, triangle + n * lanes / 2));
    return price(s, (counts){.fmas = factoring + 3 * solving,
                             .accumulators = p->factors * triangle / 2,
                             .pivots = n * (p->factors + passes_of(p) * nrhs / 3),
                             .transposed = (1 + (p->factors || inverts)) * moved + 2 * n * nrhs,
                             .fetched = lanes * (double)tw_input_bytes(p, p->nrhs),
                             .reused = (factoring / 2 + 4 * moved + solving) * vector,
                             .working = (triangle + n * nrhs) * vector});
}

/* A diagonal block of `side` slabs. */
static counts diagonal_counts(const tw_cholesky_schedule *s, double side) {
    const double lanes = (double)s->lanes, squares = side * (side + 1) / 2;
    return (counts){.fmas = (side * (side * side - 1) / 6 + squares) * lanes * lanes,
                    .accumulators = 2 * squares * lanes,
                    .pivots = side * lanes * 1.5,
                    .transposed = 2 * squares * lanes};
}

static counts stage_counts(const tw_cholesky_schedule *s, const tw_cyclic_stage *stage) {
    const double lanes = (double)s->lanes, side = (double)tw_min(s->config.block, s->slabs);
    const double below = (double)(s->slabs - (stage->step + 1) * s->config.block);
    const double squares = stage->phase == TW_PANEL ? below * side : below * (below + 1) / 2;
    if (stage->phase == TW_FIRST_BLOCK)
        return diagonal_counts(s, side);
    if (stage->phase == TW_PANEL)
        return (counts){.fmas = squares * (side + 1) / 2 * lanes * lanes,
                        .accumulators = 2 * squares * lanes,
                        .transposed = 2 * squares * lanes};
    return (counts){.fmas = squares * side * lanes * lanes, .accumulators = squares * lanes};
}

/* A block of the left operand is read again for every slab of pivots. */
static tw_cycles stage_cycles(const tw_cholesky_schedule *s, const tw_cyclic_stage *stage,
                              double fetched) {
    counts c = stage_counts(s, stage);
    const double side = (double)tw_min(s->config.block, s->slabs), vector = (double)s->vector_bytes;
    c.reused = c.fmas / (double)s->lanes * vector * s->schedule.target.core[TW_READ_IN_ORDER];
    c.working = side * side * (double)s->lanes * vector * (s->blocks > 1 ? 2 : 0.5);
    c.fetched = fetched;
    return price(s, c);
}

tw_cycles tw_block_cycles(const tw_cholesky_schedule *s, const tw_cyclic_stage *stage) {
    const double blocks = (double)(stage->end - stage->first);
    const tw_cycles all = stage_cycles(s, stage, blocks * (double)stage->fetched_bytes);
    return (tw_cycles){all.exchange / blocks, all.compute / blocks, 0};
}

/* Blocks miss the second cache only if the whole matrix overflows it. */
tw_cycles tw_potrf_cycles(const tw_cholesky_schedule *s) {
    const tw_target *target = &s->schedule.target;
    const bool far =
        tw_has_caches(target) && tw_slab_offset(s, s->slabs) > tw_blocking_bytes(target);
    const tw_cyclic_stage first = tw_cyclic_stage_at(s, 0, 0);
    tw_cycles sum = price(s, (counts){.fetched = (double)tw_input_bytes(&s->problem, 0)});
    sum = tw_add_cycles(sum, s->blocks, stage_cycles(s, &first, 0));
    for (int64_t i = 1; i < 2 * s->blocks - 1; i++) {
        const tw_cyclic_stage stage = tw_cyclic_stage_at(s, i, 0);
        const int64_t fetched = far * (stage.end - stage.first) * stage.fetched_bytes;
        sum = tw_add_cycles(sum, 1, stage_cycles(s, &stage, (double)fetched));
    }
    return sum;
}

tw_cycles tw_trsm_cycles(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const int64_t nrhs = tw_min(p->nrhs, s->rhs_width);
    const double lanes = (double)s->lanes, slabs = (double)tw_ceil_div(nrhs, s->lanes);
    const double columns = (double)s->slabs * lanes, passes = passes_of(p);
    const double triangle = (double)tw_triangular(s->slabs) * lanes;
    if (tw_solves_vectors(s, nrhs))
        return price(s, (counts){.fmas = passes * (double)nrhs * 2 * triangle,
                                 .pivots = passes * (double)nrhs * columns / 2,
                                 .transposed = 2 * passes * columns,
                                 .fetched = (double)tw_input_bytes(p, nrhs)});
    return price(
        s, (counts){.fmas = passes * slabs * triangle * lanes / (p->result == TW_INVERSE ? 3 : 1),
                    .accumulators = passes * slabs * 2 * columns,
                    .pivots = passes * columns / 4,
                    .transposed = (passes - p->factors) * triangle + 2 * slabs * columns,
                    .fetched = (double)tw_input_bytes(p, nrhs)});
}
