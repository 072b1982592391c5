#include "plan/planner.h"

#include <string.h>

#include "base/interrupt.h"
#include "plan/load.h"

enum {
    MOST_BUILDS = 32, /* before a problem is said not to fit */
    MOST_TIMED = 12,
    RUNNERS_UP = 3,
    PROCESS_CACHE_BYTES = 32 << 20
};

/* How many times the best estimate a candidate may cost, and still be built, timed, or shown. */
static const double WORTH_BUILDING = 4, WORTH_TIMING = 1.5, WORTH_SHOWING = 1.15;

static _Atomic int64_t searched, reused, measured;

tw_planning_counts tw_get_planning_counts(void) {
    return (tw_planning_counts){searched, reused, measured, tw_count_findings()};
}

static const tw_search_space *space_of(const tw_planner *p) {
    return p->request->operation->space;
}

static double cycles_of(const tw_schedule *s) {
    return tw_total(tw_schedule_load(s).cycles);
}

static bool fits(const tw_schedule *s) {
    return s && s->overfill <= 1;
}

static bool is_too_large(const tw_planner *p, const tw_schedule *s) {
    return (double)(s->own_bytes + s->value_bytes) > p->most_plan_bytes;
}

bool tw_is_better(const tw_schedule *a, const tw_schedule *b) {
    const double over = fmax(a->overfill, 1), other = fmax(b->overfill, 1);
    return over != other ? over < other : cycles_of(a) < cycles_of(b);
}

static tw_status build(tw_planner *p, tw_candidate *c, tw_schedule **out) {
    *out = NULL;
    TW_TRY(tw_poll());
    TW_TRY(c->strategy->build(p, c, out));
    c->built = true;
    if (*out) {
        const tw_load load = tw_schedule_load(*out);
        (*out)->overfill =
            fmax((*out)->overfill, (double)load.peak_bytes / tw_memory_limit(p->target));
        c->counted_cycles = fits(*out) || c->cycles == 0 ? tw_total(load.cycles) : 0;
        if (c->cycles == 0) {
            c->peak_bytes = (double)load.peak_bytes;
            c->overfill = (*out)->overfill;
        }
    }
    return TW_OK;
}

static void set_best(tw_planner *p, const tw_schedule *s, int64_t serial) {
    tw_schedule *former = p->best;
    p->best = s ? tw_retain(s) : NULL;
    p->best_serial = serial;
    tw_release(former);
}

static tw_status keep_if_best(tw_planner *p, tw_candidate *c) {
    tw_schedule *s;
    const tw_status status = build(p, c, &s);
    if (status == TW_OK && s && (!p->best || tw_is_better(s, p->best)))
        set_best(p, s, c->serial);
    tw_release(s);
    return status;
}

tw_status tw_propose(tw_planner *p, const tw_candidate *candidate) {
    char name[TW_FINDING_TEXT_BYTES];
    if (p->finding)
        space_of(p)->tuning->name_config(candidate, name);
    if (candidate->cycles > tw_worth_proposing(p) || (p->finding && strcmp(name, p->finding) != 0))
        return TW_OK;
    tw_candidate *kept = tw_array_extend(&p->candidates, 1, space_of(p)->candidate_bytes);
    if (!kept)
        return TW_ERROR_MEMORY;
    memcpy(kept, candidate, space_of(p)->candidate_bytes);
    kept->strategy = p->strategy;
    kept->serial = p->candidates.count;
    if (kept->cycles > 0 && kept->overfill <= 1)
        p->least_cycles = fmin(p->least_cycles, kept->cycles);
    return TW_OK;
}

tw_status tw_try(tw_planner *p, const tw_candidate *candidate) {
    const int64_t next = p->candidates.count;
    TW_TRY(tw_propose(p, candidate));
    return p->candidates.count > next ? keep_if_best(p, tw_candidate_at(p, next)) : TW_OK;
}

/* A candidate from tw_try has no estimate, only its exact count. */
static double cost_of(const tw_candidate *c) {
    return c->cycles > 0 ? c->cycles : c->counted_cycles;
}

/* Candidates that fit come first, by cost. The others follow, by how far they overfill a tile. */
static int by_merit(const void *first, const void *second, void *planner) {
    const tw_candidate *a = first, *b = second;
    if (fmax(a->overfill, 1) != fmax(b->overfill, 1))
        return a->overfill < b->overfill ? -1 : 1;
    if (cost_of(a) != cost_of(b))
        return cost_of(a) < cost_of(b) ? -1 : 1;
    return space_of(planner)->compare ? space_of(planner)->compare(a, b)
                                      : (a->serial > b->serial) - (a->serial < b->serial);
}

static void sort_without_repeats(tw_planner *p) {
    const size_t size = space_of(p)->candidate_bytes;
    if (p->candidates.count < 2)
        return;
    qsort_r(p->candidates.items, (size_t)p->candidates.count, size, by_merit, p);
    int64_t kept = 1;
    for (int64_t i = 1; i < p->candidates.count; i++)
        if (by_merit(tw_candidate_at(p, kept - 1), tw_candidate_at(p, i), p))
            memmove(tw_candidate_at(p, kept++), tw_candidate_at(p, i), size);
    p->candidates.count = kept;
}

/* A costly strategy gets one build. It gets more only if it is the only one, and nothing fits. */
static bool has_used_its_build(const tw_planner *p, const tw_candidate *c) {
    bool tried = false, alone = true;
    for (int64_t i = 0; i < p->candidates.count && (alone || !tried); i++) {
        const tw_candidate *other = tw_candidate_at(p, i);
        tried |= other->strategy == c->strategy && other->built;
        alone &= other->strategy == c->strategy;
    }
    return tried && (!alone || fits(p->best));
}

/* Whether `c`, and so any later candidate, is not worth building. While nothing fits, estimates of
 * up to twice a tile's memory are still built, since the exact count may be lower. */
static bool ends_shortlist(const tw_planner *p, const tw_candidate *c, int64_t builds) {
    if (!fits(p->best))
        return builds > 0 && c->overfill > 2;
    return !p->shortlist || c->overfill > 1 ||
           c->cycles > WORTH_BUILDING * cost_of(tw_candidate_at(p, 0));
}

static tw_status build_shortlist(tw_planner *p) {
    int64_t builds = 0, fitted = 0;
    for (int64_t i = 0; i < p->candidates.count && builds < MOST_BUILDS; i++) {
        tw_candidate *c = tw_candidate_at(p, i);
        if (ends_shortlist(p, c, builds))
            break;
        if (c->built ||
            (c->strategy->costly ? has_used_its_build(p, c) : fitted >= tw_max(p->shortlist, 1)))
            continue;
        TW_TRY(keep_if_best(p, c));
        fitted += c->counted_cycles > 0 && !c->strategy->costly;
        builds++;
    }
    return TW_OK;
}

/* Searches one refining strategy or, given NULL, all the ordinary ones. It starts again whenever
 * the best plan is too large and the operation rules it out. */
static tw_status search(tw_planner *p, const tw_plan_strategy *refining) {
    const tw_search_space *space = space_of(p);
    for (bool again = true; again;) {
        set_best(p, NULL, 0);
        p->candidates.count = 0;
        p->least_cycles = INFINITY;
        for (const tw_plan_strategy *s = space->strategies; s->name; s++) {
            p->strategy = s;
            if (refining ? s == refining : s->margin == 0 && (!s->applies || s->applies(p)))
                TW_TRY(s->estimate ? s->estimate(p) : tw_try(p, &(tw_candidate){0}));
        }
        sort_without_repeats(p);
        TW_TRY(build_shortlist(p));
        again = false;
        if (fits(p->best) && is_too_large(p, p->best) && space->exclude)
            TW_TRY(space->exclude(p, &again));
    }
    return TW_OK;
}

static void clear_planner(tw_planner *p) {
    free(p->candidates.items);
    tw_release(p->best);
}

static tw_status search_and_refine(tw_planner *p) {
    TW_TRY(search(p, NULL));
    for (const tw_plan_strategy *s = space_of(p)->strategies; fits(p->best) && s->name; s++) {
        if (s->margin == 0 || !s->applies(p))
            continue;
        tw_planner rival = *p, loser;
        rival.candidates = (tw_array){0};
        rival.best = NULL;
        const tw_status status = search(&rival, s);
        const bool wins = status == TW_OK && fits(rival.best) &&
                          cycles_of(rival.best) < s->margin * cycles_of(p->best);
        loser = wins ? *p : rival;
        *p = wins ? rival : *p;
        clear_planner(&loser);
        TW_TRY(status);
    }
    return TW_OK;
}

typedef struct {
    tw_schedule *schedules[MOST_TIMED];
    tw_candidate *candidates[MOST_TIMED];
    int count;
} finalists;

/* Builds `c` for timing, unless it resembles an earlier finalist or breaks a memory bound. */
static tw_status add_finalist(tw_planner *p, finalists *f, tw_candidate *c) {
    for (int i = 0; i < f->count; i++)
        if (space_of(p)->tuning->alike(f->candidates[i], c))
            return TW_OK;
    tw_schedule *s;
    const tw_status status = build(p, c, &s);
    if (status != TW_OK || !fits(s) || is_too_large(p, s)) {
        tw_release(s);
        return status;
    }
    f->candidates[f->count] = c;
    f->schedules[f->count++] = s;
    return TW_OK;
}

static int64_t place_of_best(const tw_planner *p) {
    int64_t i = 0;
    while (tw_candidate_at(p, i)->serial != p->best_serial)
        i++;
    return i;
}

/* Times the model's best and those that follow it, and keeps the fastest as a finding. */
static tw_status measure(tw_planner *p, tw_finding *finding) {
    int64_t next = place_of_best(p);
    finalists f = {{tw_retain(p->best)}, {tw_candidate_at(p, next)}, 1};
    tw_status status = TW_OK;
    while (status == TW_OK && ++next < p->candidates.count && f.count < MOST_TIMED &&
           cost_of(tw_candidate_at(p, next)) <= WORTH_TIMING * cost_of(f.candidates[0]))
        status = add_finalist(p, &f, tw_candidate_at(p, next));
    double seconds[MOST_TIMED];
    if (status == TW_OK)
        status = space_of(p)->tuning->time(f.schedules, f.count, seconds);
    int fastest = 0;
    for (int i = 0; status == TW_OK && i < f.count; i++) {
        f.candidates[i]->seconds = seconds[i];
        fastest = seconds[i] < seconds[fastest] ? i : fastest;
    }
    f.schedules[fastest]->chosen_by = "measurement";
    set_best(p, f.schedules[fastest], f.candidates[fastest]->serial);
    for (int i = 0; i < f.count; i++)
        tw_release(f.schedules[i]);
    TW_TRY(status);
    measured++;
    space_of(p)->tuning->name_config(f.candidates[fastest], finding->config);
    return tw_keep_finding(finding);
}

static json_t *describe_candidate(const tw_planner *p, const tw_candidate *c) {
    json_t *object = json_pack("{ss}", "strategy", c->strategy->name);
    if (space_of(p)->describe)
        tw_merge(&object, space_of(p)->describe(p, c));
    tw_put(&object, "fits", json_boolean(c->overfill <= 1));
    tw_put(&object, "peak_tile_bytes", json_integer(tw_whole(c->peak_bytes)));
    tw_put(&object, "estimated_cycles", json_integer(tw_whole(cost_of(c))));
    if (c->counted_cycles > 0 || c->cycles == 0)
        tw_put(&object, "counted_cycles", json_integer(tw_whole(c->counted_cycles)));
    if (c->seconds > 0)
        tw_put(&object, "measured_seconds", json_real(c->seconds));
    return object;
}

/* The report lists every candidate of a trace, and otherwise those that were timed. */
static tw_status record_candidates(tw_planner *p) {
    json_t *list = json_array();
    for (int64_t i = 0; list && i < p->candidates.count; i++)
        if (p->request->trace || tw_candidate_at(p, i)->seconds > 0)
            tw_append(&list, describe_candidate(p, tw_candidate_at(p, i)));
    p->best->candidates = list;
    return list ? TW_OK : TW_FAIL(TW_ERROR_MEMORY, "out of memory for the list of candidates");
}

static double relative_time(const tw_candidate *c, const tw_candidate *best) {
    return c->seconds > 0          ? c->seconds / best->seconds
           : c->counted_cycles > 0 ? c->counted_cycles / fmax(best->counted_cycles, 1)
                                   : c->cycles / fmax(cost_of(best), 1);
}

/* The cheapest others that fit, and differ enough from one another. */
static tw_status record_runners_up(tw_planner *p) {
    const tw_candidate *shown[RUNNERS_UP + 1] = {tw_candidate_at(p, place_of_best(p))},
                                           *best = shown[0];
    const tw_tuning *tuning = space_of(p)->tuning;
    int count = 1;
    for (int64_t i = 0; i < p->candidates.count && count <= RUNNERS_UP; i++) {
        const tw_candidate *c = tw_candidate_at(p, i);
        bool fresh = c != best && c->overfill <= 1 && (c->seconds > 0) == (best->seconds > 0);
        for (int j = 0; tuning && j < count; j++)
            fresh &= !tuning->alike(shown[j], c);
        if (!fresh)
            continue;
        int at = count++;
        for (; at > 1 && relative_time(c, best) < relative_time(shown[at - 1], best); at--)
            shown[at] = shown[at - 1];
        shown[at] = c;
    }
    json_t *list = json_array();
    for (int i = 1; i < count; i++) {
        json_t *item = describe_candidate(p, shown[i]);
        tw_put(&item, "relative_time", json_real(relative_time(shown[i], best)));
        tw_append(&list, item);
    }
    p->best->runners_up = list;
    return list ? TW_OK : TW_FAIL(TW_ERROR_MEMORY, "out of memory for the list of candidates");
}

/* Sets p->best. A finding that matches no candidate, perhaps from another release, is ignored. */
static tw_status choose(tw_planner *p) {
    const tw_request *r = p->request;
    const tw_search_space *space = space_of(p);
    const bool timed = r->findings == TW_MAKE_FINDINGS;
    const bool shown = r->findings != TW_USE_FINDINGS && !r->uncounted; /* it may be reported */
    tw_finding finding = {0};
    if (space->prepare)
        TW_TRY(space->prepare(p));
    if (timed || (r->findings == TW_USE_FINDINGS && tw_count_findings())) {
        space->tuning->name_problem(p, finding.problem);
        TW_TRY(tw_recall_finding(&finding));
    }
    if (*finding.config) {
        p->finding = finding.config;
        const tw_status status = search_and_refine(p);
        p->finding = NULL;
        TW_TRY(status);
        if (fits(p->best)) {
            p->best->chosen_by = "findings";
            return r->trace ? record_candidates(p) : TW_OK;
        }
    }
    searched += !r->uncounted;
    p->slack = r->trace       ? INFINITY
               : timed        ? WORTH_TIMING
               : p->shortlist ? WORTH_BUILDING
               : shown        ? WORTH_SHOWING
                              : 1;
    TW_TRY(search_and_refine(p));
    if (!fits(p->best) && space->refuse)
        return space->refuse(p);
    if (!p->best)
        return TW_FAIL(TW_ERROR_VALUE, "no strategy applies to this %s", r->operation->name);
    if (!fits(p->best))
        return tw_check_fit(p->best);
    p->best->chosen_by = "estimate";
    if (timed)
        TW_TRY(measure(p, &finding));
    if (shown && p->candidates.count > 1)
        TW_TRY(record_runners_up(p));
    return r->trace || timed ? record_candidates(p) : TW_OK;
}

tw_status tw_schedule_for(const tw_request *r, tw_schedule **out) {
    static tw_cache process_cache;
    tw_cache *cache = r->cache ? r->cache : &process_cache;
    const int64_t findings = r->findings == TW_USE_FINDINGS    ? tw_findings_epoch()
                             : r->findings == TW_MAKE_FINDINGS ? tw_findings_loads()
                                                               : 0;
    /* Within a process the host changes only in its number of tiles. */
    const int64_t settings[] = {(intptr_t)r->operation, r->target ? 0 : tw_get_num_threads(),
                                2 * r->findings + r->trace, findings};
    const tw_key key = {{{settings, sizeof settings},
                         {r->key, r->key_bytes},
                         {r->target, r->target ? sizeof *r->target : 0}}};
    if (!r->uncached && (*out = tw_cache_find(cache, &key))) {
        reused += !r->uncounted;
        return TW_OK;
    }
    tw_target target;
    TW_TRY(tw_take_target(r->target, &target));
    tw_planner p = {.request = r, .target = &target, .most_plan_bytes = INFINITY, .slack = 1};
    const tw_status status = choose(&p);
    *out = status == TW_OK ? tw_retain(p.best) : NULL;
    if (*out && !r->uncached)
        tw_cache_add(cache, &key, *out, tw_schedule_bytes(*out) + (int64_t)r->key_bytes,
                     r->cache ? r->cache_budget : PROCESS_CACHE_BYTES);
    clear_planner(&p);
    return status;
}

tw_status tw_plan_child(tw_schedule *parent, tw_request request) {
    tw_target tile = parent->target;
    tile.tiles = 1;
    request.target = &tile;
    request.uncounted = true;
    tw_schedule **slot = tw_array_extend(&parent->children, 1, sizeof(tw_schedule *));
    if (!slot)
        return TW_ERROR_MEMORY;
    *slot = NULL;
    return tw_schedule_for(&request, slot);
}

tw_status tw_take_effort(tw_effort effort, const tw_target *target, tw_findings_use *use) {
    if (effort != TW_ESTIMATE && effort != TW_MEASURE)
        return TW_FAIL(TW_ERROR_VALUE, "effort: %d is no tw_effort", (int)effort);
    if (effort == TW_MEASURE && !tw_can_measure(target))
        return TW_FAIL(TW_ERROR_VALUE,
                       "cannot measure plans for %s on this machine's %d threads: its times are "
                       "modelled, so the effort must be \"estimate\"",
                       target->name, tw_get_num_threads());
    *use = effort == TW_MEASURE ? TW_MAKE_FINDINGS : TW_IGNORE_FINDINGS;
    return TW_OK;
}
