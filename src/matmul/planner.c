/* Estimates make a shortlist, and exact counts, or timings, choose from it. */
#include "matmul/planner.h"

#include "matmul/locality.h"
#include "matmul/measure.h"
#include "partition/strips.h"
#include "plan/findings.h"
#include "plan/load.h"

enum {
    SMALL_PLAN_BYTES = 4096, /* always allowed */
    UNCACHED_SHORTLIST = 6,  /* estimates take no note of the busiest tile, which decides there */
    SHORTLIST_ENTRIES = 1 << 24, /* in all its drafts, which take some seconds */
    MOST_DRAFTS = 32             /* before a product is said not to fit */
};

/* Rows are put in another order only for a clear gain. */
static const double WORTH_ORDERING = 0.92;

/* How much dearer than the best a candidate may be, and still be drafted. */
static const double WORTH_DRAFTING = 4;

typedef struct {
    const tw_matmul_key *key;
    tw_survey survey;
    tw_matmul_model model;
    tw_search search;
    tw_array candidates;
    tw_matmul_schedule *best; /* or the nearest to fitting */
    int best_kernel;
} planning;

static double cycles_of(const tw_matmul_schedule *s) {
    return tw_total(tw_cycles_of(&s->cost));
}

static bool fits(const tw_matmul_schedule *s) {
    return s && s->overfill <= 1;
}

static tw_status try_draft(planning *p, tw_candidate *candidate, bool reordered, bool *fitted) {
    tw_choice choice = candidate->choice;
    choice.reordered = reordered;
    tw_matmul_schedule *s;
    TW_TRY(tw_draft_product(&p->model, p->key, &choice, &s));
    *fitted |= fits(s);
    if (fits(s) && (candidate->counted_cycles == 0 || cycles_of(s) < candidate->counted_cycles))
        candidate->counted_cycles = cycles_of(s);
    const bool better =
        s && (!p->best || (fits(s) && fits(p->best) ? cycles_of(s) < cycles_of(p->best)
                                                    : s->overfill < p->best->overfill));
    tw_release(better ? p->best : s);
    p->best = better ? s : p->best;
    p->best_kernel = better ? candidate->kernel : p->best_kernel;
    return TW_OK;
}

/* Reordering changes what is dealt, which only exact counts show. */
static tw_status try_both_orders(planning *p, tw_candidate *candidate, bool *fitted) {
    bool light = false;
    if (candidate->choice.straddle && !candidate->choice.strips && !p->model.product->sampled &&
        !p->key->pins.keep_order)
        TW_TRY(tw_has_light_lines(&p->survey, &light));
    if (light)
        TW_TRY(try_draft(p, candidate, true, fitted));
    return try_draft(p, candidate, false, fitted);
}

/* Nor do estimates know what the partitioner will find, so the best strips of each kind are drafted
 * too.
 */
static tw_status draft_shortlist(planning *p) {
    const bool cached = tw_has_caches(&p->key->target);
    const int64_t affordable = 1 + SHORTLIST_ENTRIES / (p->survey.entries.pattern->entries + 1);
    const int64_t shortlist = cached ? 1 : tw_min(UNCACHED_SHORTLIST, affordable);
    int64_t drafts = 0, found[TW_NO_STRIPS] = {0};
    tw_candidate *first = p->candidates.items;
    for (tw_candidate *c = first; c < first + p->candidates.count && drafts < MOST_DRAFTS; c++) {
        const tw_strips strips = c->choice.strips;
        if (found[strips] >= (strips ? 1 : shortlist))
            continue;
        /* Those that follow are further still from winning. */
        if (fits(p->best) ? cached || c->overfill > 1 || c->cycles > WORTH_DRAFTING * first->cycles
                          : drafts && c->overfill > 2)
            break;
        bool fitted = false;
        TW_TRY(try_both_orders(p, c, &fitted));
        found[strips] += fitted || (strips && !p->key->pins.strips);
        drafts++;
    }
    return TW_OK;
}

/* A kernel whose padding makes the plan too large is struck out. The direct family has none. */
static tw_status estimate(planning *p, double most_plan_bytes) {
    for (;;) {
        p->candidates.count = 0;
        TW_TRY(tw_find_candidates(&p->search, &p->candidates));
        TW_TRY(draft_shortlist(p));
        if (!p->best)
            return tw_refuse_pins(&p->key->pins);
        if (!fits(p->best))
            return tw_refuse_size(&p->key->pins, &p->key->target,
                                  (double)tw_schedule_load(&p->best->schedule).peak_bytes);
        const tw_layout *layout = &p->best->layout;
        if (layout->choice.kernel->family == TW_DIRECT ||
            (double)(tw_layout_bytes(layout) + tw_layout_value_bytes(layout)) <= most_plan_bytes) {
            p->best->chosen_by = "estimate";
            return TW_OK;
        }
        p->search.banned |= 1ULL << p->best_kernel;
        tw_release(p->best);
        p->best = NULL;
    }
}

/* Twice the matrix in CSR form with 32-bit indices, unless the caller insists on how it is cut. */
static double most_plan_bytes(const tw_pattern *pattern, const tw_matmul_key *key) {
    const tw_pins *pins = &key->pins;
    const double value = (double)tw_dtype_size(tw_working_type(&key->problem));
    const double csr_bytes =
        (double)pattern->entries * (4 + value) + 4 * (double)(pattern->rows + 1);
    const bool bounded = tw_has_caches(&key->target) && !*pins->kernel.text && pins->bands <= 1 &&
                         pins->k_split <= 1 && !pins->n_split && !tw_pins_strips(pins);
    return bounded ? fmax(2 * csr_bytes, SMALL_PLAN_BYTES) : INFINITY;
}

/* The report lists every candidate of a trace, and otherwise those that were timed. */
static void hand_over_candidates(planning *p) {
    tw_candidate *candidates = p->candidates.items;
    int64_t count = 0;
    for (int64_t i = 0; i < p->candidates.count; i++)
        if (p->key->trace || candidates[i].seconds > 0)
            candidates[count++] = candidates[i];
    if (!count)
        return;
    p->candidates.count = count;
    tw_array_trim(&p->candidates, sizeof *candidates);
    p->best->candidates = p->candidates;
    p->candidates = (tw_array){0};
}

tw_status tw_survey_for(const tw_pattern *pattern, const tw_matmul_key *key, tw_survey *survey) {
    TW_TRY(tw_find_blocks(pattern, survey->order ? 1 : key->pins.side, survey));
    const tw_matmul_model model = {key->product, &key->problem, survey, &key->target, INFINITY};
    const tw_kernel *kernel;
    for (int i = 0; (kernel = tw_kernel_at(key->target.isa, tw_working_type(&key->problem),
                                           key->product->sampled, i));
         i++)
        if ((kernel->family == TW_DENSE || kernel->sharing) &&
            tw_is_eligible(&model, &key->pins, kernel))
            tw_want_unions(&survey->entries, kernel->rows);
    return tw_take_profile(pattern, &survey->entries);
}

/* `p` has its key and slack, and what its survey needs from the caller. */
static tw_status survey_and_estimate(planning *p, const tw_pattern *pattern) {
    const tw_matmul_key *key = p->key;
    const double most_bytes = most_plan_bytes(pattern, key);
    p->model = (tw_matmul_model){key->product, &key->problem, &p->survey, &key->target,
                                 tw_most_bytes(&key->pins, &key->target)};
    /* The entries' places are no part of the stream. */
    p->search = (tw_search){&p->model, &key->pins, most_bytes - 4 * (double)pattern->entries, 0,
                            p->search.slack};
    TW_TRY(tw_survey_for(pattern, key, &p->survey));
    return estimate(p, most_bytes);
}

/* A finding that names no candidate, as under other costs, is as good as none. */
static tw_status conclude(planning *p, const tw_pattern *pattern, tw_finding *finding,
                          tw_matmul_schedule **out) {
    bool followed = false;
    if (*finding->choice)
        TW_TRY(tw_follow_finding(&p->model, &p->candidates, finding, &p->best, &followed));
    if (!followed && p->key->findings == TW_MAKE_FINDINGS)
        TW_TRY(tw_measure_product(&p->model, &p->candidates, most_plan_bytes(pattern, p->key),
                                  finding, &p->best));
    hand_over_candidates(p);
    *out = tw_retain(p->best);
    return TW_OK;
}

static void clear_planning(planning *p) {
    tw_clear_survey(&p->survey);
    free(p->candidates.items);
    tw_release(p->best);
}

/* A graph may be planned twice: as it is, and with its rows in the order of their clusters. */
static tw_status plan(const tw_pattern *pattern, const tw_matmul_key *key, const int32_t *partition,
                      const tw_partitioner *partitioner, tw_matmul_schedule **out) {
    tw_finding finding = {0};
    const bool timed = key->findings == TW_MAKE_FINDINGS;
    const bool known = (timed || (key->findings && tw_count_findings())) &&
                       tw_recall_product(pattern, key, &finding);
    const double slack = key->trace || known           ? INFINITY
                         : timed                       ? TW_WORTH_TIMING
                         : tw_has_caches(&key->target) ? 1
                                                       : WORTH_DRAFTING;
    planning plain = {.key = key,
                      .survey = {.partition = partition, .partitioner = partitioner},
                      .search.slack = slack};
    planning ordered = {.key = key, .search.slack = slack};
    tw_pattern *in_order = NULL;
    int32_t *order = NULL;
    tw_status status = survey_and_estimate(&plain, pattern);
    if (status == TW_OK && !key->pins.keep_order && tw_locality_may_pay(&plain.model, plain.best))
        status = tw_order_rows(pattern, &in_order, &order);
    ordered.survey.order = order;
    if (status == TW_OK && order)
        status = survey_and_estimate(&ordered, in_order);
    if (status == TW_OK) {
        const bool pays = order && cycles_of(ordered.best) < WORTH_ORDERING * cycles_of(plain.best);
        status = conclude(pays ? &ordered : &plain, pattern, &finding, out);
    }
    clear_planning(&plain);
    clear_planning(&ordered);
    tw_release(in_order);
    free(order);
    return status;
}

tw_status tw_schedule_product(tw_pattern *pattern, const tw_matmul_key *key,
                              tw_matmul_schedule **out) {
    *out = tw_cache_find(&pattern->schedules, key, sizeof *key);
    tw_count_planning(*out ? TW_REUSED : TW_SEARCHED);
    if (*out)
        return TW_OK;
    TW_TRY(plan(pattern, key, NULL, NULL, out));
    tw_cache_add(&pattern->schedules, &(*out)->key, sizeof *key, *out);
    return TW_OK;
}

static tw_status take_effort(tw_effort effort, tw_matmul_key *key) {
    if (effort != TW_ESTIMATE && effort != TW_MEASURE)
        return TW_FAIL(TW_ERROR_VALUE, "effort: %d is no tw_effort", (int)effort);
    if (effort == TW_ESTIMATE)
        return TW_OK;
    const tw_target *target = &key->target;
    if (!tw_is_core(target) || !tw_has_caches(target) || target->tiles > tw_get_num_threads())
        return TW_FAIL(TW_ERROR_VALUE,
                       "cannot measure plans for %s on this machine's %d threads: its times are "
                       "modelled, so the effort must be \"estimate\"",
                       target->name, tw_get_num_threads());
    key->findings = TW_MAKE_FINDINGS;
    key->epoch = tw_findings_epoch();
    return TW_OK;
}

/* No key holds a caller's partition or partitioner, so such a schedule is not kept. */
static tw_status plan_with_callers_strips(const tw_pattern *pattern, tw_matmul_key *key,
                                          const tw_matmul_options *options,
                                          tw_matmul_schedule **out) {
    tw_pins *pins = &key->pins;
    int32_t *partition = NULL;
    tw_status status = TW_OK;
    if (options->partition) {
        pins->side = tw_max(pins->side, 1);
        const int64_t lines = pins->strips == TW_ROW_STRIPS ? pattern->rows : pattern->columns;
        status = !tw_pins_strips(pins)
                     ? TW_FAIL(TW_ERROR_VALUE, "a partition is of strips, which are turned off")
                     : tw_take_partition(options->partition, tw_ceil_div(lines, pins->side),
                                         &partition, &pins->parts);
    }
    if (status == TW_OK && pins->parts * tw_max(pins->n_split, 1) > key->target.tiles &&
        pins->parts > 1)
        status = TW_FAIL(TW_ERROR_VALUE,
                         "the partition has %" PRId64 " parts for each slice, but %s has %" PRId64
                         " tiles",
                         pins->parts, key->target.name, key->target.tiles);
    tw_count_planning(TW_SEARCHED);
    if (status == TW_OK)
        status = plan(pattern, key, partition, options->partitioner, out);
    free(partition);
    return status;
}

tw_status tw_schedule_as_asked(const tw_product *product, tw_pattern *pattern,
                               const tw_matmul_problem *problem, const tw_matmul_options *given,
                               bool turned, tw_matmul_schedule **out) {
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    if ((double)problem->n * (double)problem->batch > (double)TW_MAX_PLANNED_WIDTH)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "n is %.0f over the whole batch, past a plan's limit of 2^40",
                       (double)problem->n * (double)problem->batch);
    tw_matmul_key key = {
        .product = product, .problem = *problem, .trace = (bool)options.trace, .turned = turned};
    key.problem.batch = tw_max(problem->batch, 1); /* a plan serves any batch */
    TW_TRY(tw_take_target(options.target, &key.target));
    key.target.isa = tw_runnable_isa(key.target.isa);
    TW_TRY(tw_take_pins(&options, product->sampled, &key.target, &key.problem, &key.pins));
    TW_TRY(take_effort(options.effort, &key));
    key.pins.strips = tw_turn_strips((tw_strips)key.pins.strips, turned);
    return options.partition || options.partitioner
               ? plan_with_callers_strips(pattern, &key, &options, out)
               : tw_schedule_product(pattern, &key, out);
}
