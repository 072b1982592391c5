/* Work is counted in the same terms for every strategy, and priced in one place. */
#include "ops/cholesky/cost.h"

/* In FMA latencies: a square root, a division and what depends on them. In FMAs: what a register
 * tile spends beside its steps, for each of its sums. */
enum { PIVOT_LATENCIES = 9, FMAS_A_SUM = 7 };

typedef struct {
    double fmas;    /* on whole vectors */
    double sums;    /* vectors that pass through a register tile */
    double pivots;  /* one after another */
    double turned;  /* vectors, to and from the caller's memory */
    double fetched; /* bytes that a tile without caches must be sent */
    double reused;  /* bytes of packed operands that come from `working` bytes of them */
    double working;
} work;

static tw_cycles price(const tw_cholesky_schedule *s, work w) {
    const tw_target *target = &s->schedule.target;
    const double *core = target->core;
    if (!tw_prices_instructions(target))
        return (tw_cycles){
            w.fetched / target->exchange_rate,
            tw_half_peak_cycles(target, TW_F32, 2 * (double)s->lanes * (w.fmas + w.sums)), 0};
    const tw_level *level = tw_level_for(target, w.working / core[TW_USABLE]);
    return (tw_cycles){w.turned * core[TW_TRANSPOSED_VECTOR] + w.fetched / target->exchange_rate +
                           w.reused * core[TW_STREAMED] / level->rate,
                       (w.fmas + FMAS_A_SUM * w.sums) * core[TW_FMA] +
                           w.pivots * PIVOT_LATENCIES * core[TW_FMA_LATENCY],
                       0};
}

static double passes_of(const tw_cholesky_problem *p) {
    return __builtin_popcount((unsigned)p->directions);
}

/* A block of sums loads a vector for every two FMAs, and a solve two for each. */
tw_cycles tw_lane_vector_cycles(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const double n = (double)p->order, sides = (double)p->sides, lanes = (double)s->lanes;
    const double triangle = n * (n + 1) / 2, factoring = p->factors * n * n * n / 6;
    const double solving = passes_of(p) * sides * triangle, vector = (double)s->vector_bytes;
    const double moved = fmax(lanes, fmin(n * n, triangle + n * lanes / 2));
    return price(s, (work){.fmas = factoring + 3 * solving,
                           .sums = p->factors * triangle / 2,
                           .pivots = n * (p->factors + passes_of(p) * sides / 3),
                           .turned = (1 + p->factors) * moved + 2 * n * sides,
                           .fetched = lanes * (double)tw_input_bytes(p, p->sides),
                           .reused = (factoring / 2 + 4 * moved + solving) * vector,
                           .working = (triangle + n * sides) * vector});
}

/* A block's side, and what lies below it, in slabs. */
static work diagonal_work(const tw_cholesky_schedule *s, double side) {
    const double lanes = (double)s->lanes, squares = side * (side + 1) / 2;
    return (work){.fmas = (side * (side * side - 1) / 6 + squares) * lanes * lanes,
                  .sums = 2 * squares * lanes,
                  .pivots = side * lanes * 1.5,
                  .turned = 2 * squares * lanes};
}

static work stage_work(const tw_cholesky_schedule *s, const tw_dealt_stage *stage) {
    const double lanes = (double)s->lanes, side = (double)tw_min(s->choice.block, s->slabs);
    const double below = (double)(s->slabs - (stage->step + 1) * s->choice.block);
    const double squares = stage->phase == TW_PANEL ? below * side : below * (below + 1) / 2;
    if (stage->phase == TW_FIRST_BLOCK)
        return diagonal_work(s, side);
    if (stage->phase == TW_PANEL)
        return (work){.fmas = squares * (side + 1) / 2 * lanes * lanes,
                      .sums = 2 * squares * lanes,
                      .turned = 2 * squares * lanes};
    return (work){.fmas = squares * side * lanes * lanes, .sums = squares * lanes};
}

/* A block of the left operand is read again for every slab of pivots. */
static tw_cycles stage_cycles(const tw_cholesky_schedule *s, const tw_dealt_stage *stage,
                              double fetched) {
    work w = stage_work(s, stage);
    const double side = (double)tw_min(s->choice.block, s->slabs), vector = (double)s->vector_bytes;
    w.reused = w.fmas / (double)s->lanes * vector * s->schedule.target.core[TW_READ_IN_ORDER];
    w.working = side * side * (double)s->lanes * vector * (s->blocks > 1 ? 2 : 0.5);
    w.fetched = fetched;
    return price(s, w);
}

tw_cycles tw_block_cycles(const tw_cholesky_schedule *s, const tw_dealt_stage *stage) {
    const double blocks = (double)(stage->end - stage->first);
    const tw_cycles all =
        stage_cycles(s, stage, blocks * (double)tw_fetched_bytes(s, stage->phase));
    return (tw_cycles){all.exchange / blocks, all.compute / blocks, 0};
}

/* Blocks are far from the core only if the whole matrix is. */
tw_cycles tw_factor_cycles(const tw_cholesky_schedule *s) {
    const tw_target *target = &s->schedule.target;
    const bool far = tw_has_caches(target) && tw_slab_offset(s, s->slabs) > target->level[1].bytes;
    const tw_dealt_stage first = tw_dealt_stage_at(s, 0, 0);
    tw_cycles sum = price(s, (work){.fetched = (double)tw_input_bytes(&s->problem, 0)});
    sum = tw_add_cycles(sum, s->blocks, stage_cycles(s, &first, 0));
    for (int64_t i = 1; i < 2 * s->blocks - 1; i++) {
        const tw_dealt_stage stage = tw_dealt_stage_at(s, i, 0);
        const int64_t fetched = far * (stage.end - stage.first) * tw_fetched_bytes(s, stage.phase);
        sum = tw_add_cycles(sum, 1, stage_cycles(s, &stage, (double)fetched));
    }
    return sum;
}

tw_cycles tw_solve_cycles(const tw_cholesky_schedule *s, int64_t sides) {
    const tw_cholesky_problem *p = &s->problem;
    const double lanes = (double)s->lanes, slabs = (double)tw_ceil_div(sides, s->lanes);
    const double columns = (double)s->slabs * lanes, passes = passes_of(p);
    const double triangle = (double)tw_triangle_of(s->slabs) * lanes;
    return price(s, (work){.fmas = passes * slabs * triangle * lanes,
                           .sums = passes * slabs * 2 * columns,
                           .pivots = passes * columns / 4,
                           .turned = (passes - p->factors) * triangle + 2 * slabs * columns,
                           .fetched = (double)tw_input_bytes(p, sides)});
}
