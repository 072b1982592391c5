/* This is the ski-rental rule. Products run unpacked, and the model's cycles for them go to an
 * account. When the account would have paid for a step, the step is taken: planning, packing the
 * values, planning again for a width that has settled, clustering the rows. The total is then at
 * most about twice that of the best choice in hindsight.
 *
 * No step changes a result, since every such plan sums a row in column order, as the unpacked
 * kernels do. Plans that sum in another order are made at once, and are never replaced. So are
 * plans in int8, which has no unpacked kernels.
 *
 * Widths fall into a few classes. A class has one account and one schedule, which the pattern keeps
 * for all its matrices, and each matrix keeps one copy of its values for it. */
#include "ops/spmm/effort.h"

#include "ops/spmm/task.h"
#include "ops/spmm/unpacked.h"
#include "plan/executor.h"
#include "sparse/product/clusters.h"
#include "sparse/product/planner.h"

/* What the steps cost, in cycles for each entry and row. Planning has a fixed part too. Its entries
 * are quicker on diagonals, and where rows reach across more of B than a cache holds they are
 * slower and gain less. */
static const double PLANNING = 45, ON_DIAGONALS = 24, SCATTERED = 320, SEARCHING = 3e5;
static const double TRANSPOSING = 15, PACKING = 3;
enum { SAMPLED_ROWS = 32, WIDE_REACH = 1 << 17 };

/* A width has settled once its unbroken run of calls would have paid for so many plans, and
 * for twice as many each time that the plan has been replaced. */
static const double SETTLED = 4;

/* A plan with clustered rows is kept below this share of the other's measured time. */
static const double GAIN = 0.97;

/* Pairs of rows that share their loads of B gain a tenth or more, but sum out of order, so they
 * must serve from the first call or never. From this density and width on, a planned first call
 * costs about two unpacked ones. Those are slower where B must be transposed. */
static bool needs_pairs(const tw_pattern *pattern, const tw_product_problem *p) {
    const double elements = (double)pattern->rows * (double)pattern->columns;
    return p->n >= 48 && p->n * p->batch >= (p->b_order == TW_BY_ROWS ? 256 : 128) &&
           (double)pattern->entries >= 0.04 * elements;
}

/* Each class's least width, and the width that it is planned for while no one width prevails. */
static const struct {
    int64_t least, planned;
} classes[] = {{1, 1}, {2, 4}, {5, 16}, {17, 32}, {33, 64}, {128, 128}, {256, 256}, {2048, 2048}};

/* A matrix that expects any width has a plan for part of a vector, one vector, one panel, and
 * panels enough to share out. */
static const int64_t expected_widths[] = {4, 16, 64, 128};

typedef struct {
    const tw_sparse *a;
    tw_side side;
    tw_run_options run;
    tw_product_problem problem; /* with the planned width, on the left */
    int64_t settings[3];
} request;

/* Each step replaces it with a new one. */
typedef struct {
    tw_object object;
    tw_schedule *schedule; /* NULL: none yet */
    bool may_cluster;
    double price, settled; /* of planning, and of doing so again */
    _Atomic int64_t spent;
    _Atomic int64_t width, streak; /* the latest, and what its unbroken run has spent */
} account;

static bool is_transposed(const tw_sparse *a, tw_side side) {
    return a->transposed != (side == TW_RIGHT);
}

tw_pattern *tw_pattern_for(const tw_sparse *a, tw_side side) {
    tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (pattern && a->csr->pattern->transpose)
        tw_share_row_order(a->csr->pattern, a->csr->pattern->transpose);
    return pattern;
}

/* A transpose's values are packed from where they lie. */
tw_status tw_pack_plan(const tw_sparse *a, tw_side side, const tw_schedule *s, size_t bytes,
                       int thread_limit, tw_plan **out) {
    const tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (!pattern || !(*out = tw_plan_create(bytes, s)))
        return tw_null_status();
    if (tw_as_product(s)->key.problem.int8)
        tw_pack_int8(&tw_as_product(s)->layout, a->csr, (*out)->values);
    else
        (*out)->has_tiny = tw_pack_values(&tw_as_product(s)->layout, a->csr->values, a->csr->dtype,
                                          is_transposed(a, side) ? pattern->origins : NULL,
                                          tw_team_for(s, thread_limit), (*out)->values);
    return TW_OK;
}

/* What a cache holds for a problem. */
static const char AT_ONCE[] = "p", FINDING[] = "f", ACCOUNT[] = "a";

static tw_key key_of(const request *r, const tw_product_problem *problem, const char *kind) {
    return (tw_key){{{problem, sizeof *problem}, {r->settings, sizeof r->settings}, {kind, 1}}};
}

static tw_status pack_and_keep(const request *r, const tw_key *key, const tw_schedule *s,
                               tw_plan **plan) {
    TW_TRY(tw_pack_plan(r->a, r->side, s, sizeof **plan, r->run.threads, plan));
    tw_cache_add(&r->a->csr->plans, key, *plan, tw_schedule_bytes(s) + s->value_bytes,
                 tw_cache_budget(r->a->csr->pattern));
    return TW_OK;
}

static tw_status schedule(const request *r, tw_product_problem problem, int64_t limits,
                          tw_schedule **out) {
    tw_pattern *pattern = tw_pattern_for(r->a, r->side);
    if (!pattern)
        return tw_null_status();
    return tw_schedule_product(&tw_spmm_product, pattern,
                               &(tw_product_key){problem, .limits = limits}, r->run.threads, out);
}

static tw_product_problem with_width(tw_product_problem problem, int64_t n) {
    problem.n = n;
    problem.batch = 1;
    return problem;
}

/* The first product that expects any width pays for all the classes, so that no later one waits. */
static tw_status plan_at_once(const request *r, tw_product_problem problem, tw_plan **plan) {
    const tw_key key = key_of(r, &problem, AT_ONCE);
    if ((*plan = tw_cache_find(&r->a->csr->plans, &key)))
        return TW_OK;
    tw_schedule *s;
    for (int i = 0; r->a->csr->widths_vary && i < TW_COUNT_OF(expected_widths); i++) {
        TW_TRY(schedule(r, with_width(problem, expected_widths[i]), 0, &s));
        tw_release(s);
    }
    TW_TRY(schedule(r, problem, 0, &s));
    const tw_status status = pack_and_keep(r, &key, s, plan);
    tw_release(s);
    return status;
}

static tw_product_problem expected_class(const request *r) {
    tw_product_problem problem = r->problem;
    /* One column passes for a row-major matrix, but it is to go with the wider ones of its side. */
    if (problem.n == 1 && r->side == TW_RIGHT)
        problem.b_order = problem.c_order = TW_BY_COLUMNS;
    int i = 0;
    while (i + 1 < TW_COUNT_OF(expected_widths) && expected_widths[i] < problem.n * problem.batch)
        i++;
    return with_width(problem, expected_widths[i]);
}

/* A batch's items are multiplied one by one, so its class is theirs, with a few sizes of batch. */
static tw_product_problem class_of(tw_product_problem problem) {
    int i = TW_COUNT_OF(classes) - 1;
    while (classes[i].least > problem.n)
        i--;
    problem.n = classes[i].planned;
    problem.batch = INT64_C(1) << ((63 - __builtin_clzll((uint64_t)problem.batch)) / 3 * 3);
    return problem;
}

/* The answer is kept, as finding it out takes a checksum of the pattern. */
static tw_status has_finding(const request *r, bool *found) {
    static tw_object yes = {.references = 1}, no = {.references = 1};
    const tw_key key = key_of(r, &r->problem, FINDING);
    tw_cache *cache = &r->a->csr->pattern->schedules;
    tw_object *answer = tw_cache_find(cache, &key);
    *found = answer == &yes;
    tw_release(answer);
    if (answer)
        return TW_OK;
    tw_pattern *pattern = tw_pattern_for(r->a, r->side);
    if (!pattern)
        return tw_null_status();
    TW_TRY(
        tw_has_finding(&tw_spmm_product, pattern, &(tw_product_key){.problem = r->problem}, found));
    tw_cache_add(cache, &key, *found ? &yes : &no, 0, tw_cache_budget(pattern));
    return TW_OK;
}

static double size_of(const request *r) {
    return (double)(r->a->csr->pattern->entries + r->problem.m);
}

/* In constant time, from a few rows and their neighbours. */
static double planning_cycles(const request *r) {
    const tw_pattern *pattern = r->a->csr->pattern;
    int64_t shifted = 0, reaching = 0;
    for (int64_t i = 0; pattern->rows > 1 && i < SAMPLED_ROWS; i++) {
        const int64_t *at = pattern->pointers +
                            (int64_t)(fmod(M_SQRT1_2 * (double)i, 1) * (double)(pattern->rows - 1));
        if (at[0] == at[1] || at[1] == at[2])
            continue;
        const int32_t *row = pattern->indices + at[0], *next = pattern->indices + at[1];
        shifted += next[0] - row[0] == 1 && pattern->indices[at[2] - 1] - next[-1] == 1 &&
                   at[2] - at[1] == at[1] - at[0];
        reaching += next[-1] - row[0] > WIDE_REACH;
    }
    const double each = 4 * shifted > 3 * SAMPLED_ROWS ? ON_DIAGONALS
                        : 2 * reaching > SAMPLED_ROWS  ? SCATTERED
                                                       : PLANNING;
    const bool transposes = is_transposed(r->a, r->side) && !pattern->transpose;
    return SEARCHING + each * (double)pattern->entries + PLANNING * (double)r->problem.m +
           transposes * TRANSPOSING * size_of(r);
}

static void clear_account(void *self) {
    tw_release(((account *)self)->schedule);
}

/* Replaces `*own` with an empty account for `s`. */
static tw_status open_account(const request *r, const tw_key *key, const tw_schedule *s,
                              bool may_cluster, account **own) {
    account *opened = tw_object_create(sizeof *opened, clear_account);
    if (!opened)
        return TW_ERROR_MEMORY;
    opened->schedule = s ? tw_retain(s) : NULL;
    opened->may_cluster = may_cluster && s && tw_as_product(s)->may_cluster;
    opened->price = planning_cycles(r);
    opened->settled = *own && (*own)->schedule ? 2 * (*own)->settled : SETTLED * opened->price;
    /* What has paid for a plan counts towards clustering too. */
    opened->spent = s ? (int64_t)opened->price : 0;
    tw_pattern *pattern = r->a->csr->pattern;
    tw_cache_add(&pattern->schedules, key, opened, s ? tw_schedule_bytes(s) : 0,
                 tw_cache_budget(pattern));
    tw_release(*own);
    *own = opened;
    return TW_OK;
}

/* Takes the price out of a balance that covers it. Of several threads, only one succeeds. */
static bool pay(_Atomic int64_t *balance, double price) {
    return (double)*balance >= price && (double)atomic_exchange(balance, 0) >= price;
}

static tw_status plan_in_order(const request *r, const tw_key *key, tw_product_problem problem,
                               account **own) {
    tw_schedule *s = NULL;
    TW_TRY(schedule(r, problem, TW_SUMS_IN_ORDER | TW_ROWS_IN_ORDER, &s));
    const tw_status status = open_account(r, key, s, true, own);
    tw_release(s);
    return status;
}

/* Both plans give the same bits, so the clock may choose between them. That takes a few products,
 * where clustering took hundreds. */
static tw_status try_clusters(const request *r, const tw_key *key, account **own) {
    tw_schedule *rivals[] = {(*own)->schedule, NULL};
    TW_TRY(schedule(r, tw_as_product(rivals[0])->key.problem, TW_SUMS_IN_ORDER, &rivals[1]));
    double seconds[] = {1, 1};
    tw_status status = tw_as_product(rivals[1])->layout.config.reordered
                           ? tw_time_products(rivals, TW_COUNT_OF(rivals), seconds)
                           : TW_OK;
    if (status == TW_OK)
        status = open_account(r, key, rivals[seconds[1] < GAIN * seconds[0]], false, own);
    tw_release(rivals[1]);
    return status;
}

/* Adds a call to the account, and takes any step that it now pays for. */
static tw_status charge(const request *r, const tw_key *key, int64_t cycles, account **own) {
    account *a = *own;
    const int64_t width = r->problem.n << 32 | r->problem.batch;
    const tw_product_problem *planned =
        a->schedule ? &tw_as_product(a->schedule)->key.problem : NULL;
    if (a->width != width) {
        a->width = width;
        a->streak = 0;
    }
    if (!planned || planned->n != r->problem.n || planned->batch != r->problem.batch)
        a->streak += cycles;
    if (!planned || a->may_cluster)
        a->spent += cycles;
    const double price = a->price;
    if (!planned)
        return pay(&a->spent, price)
                   ? plan_in_order(
                         r, key, 2 * (double)a->streak > price ? r->problem : class_of(r->problem),
                         own)
                   : TW_OK;
    if (pay(&a->streak, a->settled))
        return plan_in_order(r, key, r->problem, own);
    if (a->may_cluster &&
        pay(&a->spent,
            fmax(2 * price, tw_ordering_cycles(tw_pattern_by_rows(r->a, r->side == TW_RIGHT)))))
        return try_clusters(r, key, own);
    return TW_OK;
}

/* `*plan` stays NULL while the call is to run unpacked. A matrix that is new to a planned pattern
 * has only its packing to earn. */
static tw_status earned_plan(const request *r, const tw_key *key, int64_t cycles, tw_plan **plan) {
    tw_csr *csr = r->a->csr;
    account *own = tw_cache_find(&csr->pattern->schedules, key);
    tw_status status = own ? TW_OK : open_account(r, key, NULL, false, &own);
    if (status == TW_OK)
        status = charge(r, key, cycles, &own);
    if ((double)csr->spent < PACKING * size_of(r))
        csr->spent += cycles;
    if (status == TW_OK && own->schedule && (double)csr->spent >= PACKING * size_of(r)) {
        *plan = tw_cache_find(&csr->plans, key);
        if (!*plan || (*plan)->schedule != own->schedule) {
            tw_release(*plan);
            *plan = NULL;
            status = pack_and_keep(r, key, own->schedule, plan);
        }
    }
    tw_release(own);
    return status;
}

/* `*plan` stays NULL unless the call is one of those that plan at once. */
static tw_status immediate_plan(const request *r, tw_plan **plan) {
    const tw_product_problem *p = &r->problem;
    if (r->a->csr->widths_vary)
        return plan_at_once(r, expected_class(r), plan);
    bool found = false;
    if (tw_count_findings())
        TW_TRY(has_finding(r, &found));
    if (found)
        return plan_at_once(r, *p, plan);
    if (p->int8 || needs_pairs(r->a->csr->pattern, p))
        return plan_at_once(r, class_of(*p), plan);
    return TW_OK;
}

/* The class's plan, if it is for this very width and has nothing more to earn. */
static tw_plan *final_plan(const request *r, const tw_key *key) {
    tw_plan *plan = tw_cache_find(&r->a->csr->plans, key);
    const tw_product_schedule *s = plan ? tw_as_product(plan->schedule) : NULL;
    if (s && s->key.problem.n == r->problem.n && s->key.problem.batch == r->problem.batch &&
        !s->may_cluster)
        return plan;
    tw_release(plan);
    return NULL;
}

static tw_status run_plan(tw_plan *plan, tw_spmm_call *call, const tw_run_options *run) {
    const tw_status status = tw_run_spmm(plan, call, run);
    tw_release(plan);
    return status;
}

tw_status tw_multiply_as_earned(const tw_sparse *a, const tw_product_problem *problem,
                                tw_spmm_call *call, const tw_run_options *run) {
    const bool transposed = is_transposed(a, problem->side);
    request r = {a,
                 problem->side,
                 TW_RUN_OPTIONS_INIT,
                 *problem,
                 {tw_get_num_threads(), tw_findings_epoch(), transposed}};
    TW_TRY(tw_take_options(&r.run, run, "run"));
    r.problem.n = tw_planned_width(problem->n);
    r.problem.batch = tw_planned_width(problem->batch);
    r.problem.side = TW_LEFT;
    tw_plan *plan = NULL;
    TW_TRY(immediate_plan(&r, &plan));
    const tw_product_problem class = class_of(r.problem);
    const tw_key key = key_of(&r, &class, ACCOUNT);
    if (plan || (plan = final_plan(&r, &key)))
        return run_plan(plan, call, run);

    const tw_pattern *pattern = a->csr->pattern;
    const tw_unpacked arrays = {transposed ? TW_CSC : TW_CSR,
                                pattern->entries,
                                (const char *)pattern->pointers,
                                (const char *)pattern->indices,
                                a->csr->values,
                                TW_I64,
                                TW_I32,
                                a->csr->dtype,
                                .unchecked = NULL};
    tw_schedule *unpacked;
    TW_TRY(tw_schedule_unpacked(&arrays, problem, call, &unpacked));
    /* A caller's workspace is sized by a plan, and a checked run counts one. */
    const double cycles = r.run.workspace || r.run.check
                              ? fmax(tw_unpacked_cycles(unpacked), planning_cycles(&r) + 1)
                              : tw_unpacked_cycles(unpacked);
    tw_status status = earned_plan(&r, &key, (int64_t)fmin(cycles, 0x1p50), &plan);
    r.run.workspace = NULL;
    if (status == TW_OK)
        status =
            plan ? run_plan(plan, call, run) : tw_run_unpacked(unpacked, &arrays, call, &r.run);
    tw_release(unpacked);
    return status;
}
