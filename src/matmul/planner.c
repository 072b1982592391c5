/* Estimates make a shortlist, and exact counts, or timings, choose from it. */
#include "matmul/planner.h"

#include "matmul/measure.h"
#include "plan/findings.h"
#include "plan/load.h"

enum {
    SMALL_PLAN_BYTES = 4096, /* always allowed */
    UNCACHED_SHORTLIST = 6,  /* estimates take no note of the busiest tile, which decides there */
    SHORTLIST_ENTRIES = 1 << 24, /* in all its drafts, which take some seconds */
    MOST_DRAFTS = 32             /* before a product is said not to fit */
};

/* How much dearer than the best a candidate may be, and still be drafted. */
static const double WORTH_DRAFTING = 4;

typedef struct {
    const tw_matmul_key *key;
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
    TW_TRY(tw_draft_product(p->search.model, p->key, &choice, &s));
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
static tw_status draft_shortlist(planning *p) {
    const int64_t affordable =
        1 + SHORTLIST_ENTRIES / (p->search.model->survey->entries.pattern->entries + 1);
    const int64_t shortlist =
        tw_has_caches(&p->key->target) ? 1 : tw_min(UNCACHED_SHORTLIST, affordable);
    tw_candidate *candidates = p->candidates.items;
    for (int64_t i = 0, found = 0;
         i < tw_min(p->candidates.count, MOST_DRAFTS) && found < shortlist; i++) {
        bool fitted = false, light = false;
        if (candidates[i].choice.straddle && !p->key->pins.keep_order)
            TW_TRY(tw_has_light_lines(p->search.model->survey, &light));
        if (light)
            TW_TRY(try_draft(p, &candidates[i], true, &fitted));
        TW_TRY(try_draft(p, &candidates[i], false, &fitted));
        found += fitted;
        /* Those that follow are further still from fitting. */
        if (candidates[i].overfill > 2)
            break;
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
                         pins->k_split <= 1 && !pins->n_split;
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

static tw_status choose(planning *p, const tw_pattern *pattern) {
    const tw_matmul_key *key = p->key;
    const double most_bytes = most_plan_bytes(pattern, key);
    tw_finding finding = {0};
    const bool consult =
        key->findings == TW_MAKE_FINDINGS || (key->findings && tw_count_findings());
    const bool known = consult && tw_recall_product(pattern, key, &finding);
    const bool timed = key->findings == TW_MAKE_FINDINGS;
    p->search.most_plan_bytes = most_bytes - 4 * (double)pattern->entries; /* their places */
    p->search.slack = key->trace || known           ? INFINITY
                      : timed                       ? TW_WORTH_TIMING
                      : tw_has_caches(&key->target) ? 1
                                                    : WORTH_DRAFTING;
    TW_TRY(estimate(p, most_bytes));
    if (known)
        TW_TRY(tw_follow_finding(p->search.model, &p->candidates, &finding, &p->best));
    else if (timed)
        TW_TRY(tw_measure_product(p->search.model, &p->candidates, most_bytes, &finding, &p->best));
    hand_over_candidates(p);
    return TW_OK;
}

tw_status tw_survey_for(const tw_pattern *pattern, const tw_matmul_key *key, tw_survey *survey) {
    TW_TRY(tw_find_blocks(pattern, key->pins.side, survey));
    const tw_matmul_model model = {&key->problem, survey, &key->target, INFINITY};
    const tw_kernel *kernel;
    for (int i = 0; (kernel = tw_kernel_at(key->target.isa, tw_working_type(&key->problem), i));
         i++)
        if ((kernel->family == TW_DENSE || kernel->sharing) &&
            tw_is_eligible(&model, &key->pins, kernel))
            tw_want_unions(&survey->entries, kernel->rows);
    return tw_take_profile(pattern, &survey->entries);
}

static tw_status plan(const tw_pattern *pattern, const tw_matmul_key *key,
                      tw_matmul_schedule **out) {
    tw_survey survey = {0};
    const tw_matmul_model model = {&key->problem, &survey, &key->target,
                                   tw_most_bytes(&key->pins, &key->target)};
    planning p = {.key = key, .search = {.model = &model, .pins = &key->pins}};
    tw_status status = tw_survey_for(pattern, key, &survey);
    if (status == TW_OK)
        status = choose(&p, pattern);
    tw_clear_survey(&survey);
    free(p.candidates.items);
    if (status == TW_OK)
        *out = p.best;
    else
        tw_release(p.best);
    return status;
}

tw_status tw_schedule_matmul(tw_pattern *pattern, const tw_matmul_key *key,
                             tw_matmul_schedule **out) {
    *out = tw_cache_find(&pattern->schedules, key, sizeof *key);
    tw_count_planning(*out ? TW_REUSED : TW_SEARCHED);
    if (*out)
        return TW_OK;
    TW_TRY(plan(pattern, key, out));
    tw_cache_add(&pattern->schedules, &(*out)->key, sizeof *key, *out);
    return TW_OK;
}
