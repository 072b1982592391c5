/* The strategies of SpMM and SDDMM. Each is a way to partition A, under which search.c tries every
 * kernel and blocking. */
#include "sparse/product/planner.h"

#include <zlib.h>

#include "partition/strips.h"
#include "plan/load.h"
#include "sparse/product/clusters.h"

enum {
    SMALL_PLAN_BYTES = 4096,    /* always allowed */
    SCRATCHPAD_SHORTLIST = 6,   /* estimates ignore the busiest tile, which decides there */
    SHORTLIST_ENTRIES = 1 << 24 /* in all its builds, which take some seconds */
};

/* An analysis serves every width, so the pattern caches it. */
typedef struct {
    tw_object object;
    tw_analysis analysis;
} shared_analysis;

typedef struct {
    const tw_product *product;
    tw_pattern *pattern;
    const tw_product_key *key;
    shared_analysis *shared;
    int threads;
    bool unshared;         /* the pattern is to keep nothing */
    tw_analysis analysis;  /* a view of that, with the caller's partition */
    tw_analysis clustered; /* of the rows reordered */
    tw_pattern *reordered;
    tw_analysis of_runs; /* for the int8 kernels that take a run of columns as one entry */
    tw_pattern *runs;
    tw_array excluded;
} context;

/* The pattern that a strategy lays out. */
typedef enum { GIVEN, CLUSTERED, RUNS } view;

static tw_product_model model_of(const tw_planner *p, view of) {
    const context *c = p->request->context;
    const tw_analysis *const views[] = {&c->analysis, &c->clustered, &c->of_runs};
    return (tw_product_model){c->product,
                              &c->key->problem,
                              views[of],
                              p->target,
                              tw_most_bytes(&c->key->constraints, p->target),
                              c->threads};
}

static const tw_constraints *constraints_of(const tw_planner *p) {
    return &((const tw_product_key *)p->request->key)->constraints;
}

tw_status tw_analyse_for(const tw_pattern *pattern, const tw_product_model *model,
                         const tw_constraints *constraints, tw_analysis *analysis) {
    _Static_assert((int)TW_MOST_GROUP_ROWS <= (int)TW_MOST_HEIGHT,
                   "every kernel's unions are counted");
    TW_TRY(tw_find_blocks(pattern, analysis->order ? 1 : constraints->side, analysis));
    const tw_kernel_query query =
        tw_kernels_for(model->target, model->problem, model->product->sampled);
    const tw_kernel *kernel;
    for (int i = 0; (kernel = tw_kernel_at(&query, i)); i++)
        if (tw_format_of(kernel)->needs_unions && kernel->run == tw_max(analysis->run, 1) &&
            (kernel->side <= analysis->height || *constraints->kernel.text))
            analysis->entries.heights |= UINT64_C(1) << kernel->rows;
    return tw_measure_reuse(pattern, &analysis->entries);
}

static void clear_shared(void *self) {
    tw_clear_analysis(&((shared_analysis *)self)->analysis);
}

static tw_status share_analysis(const tw_planner *p, context *c) {
    const tw_constraints *fixed = constraints_of(p);
    const int64_t kernels[] = {(intptr_t)c->product, (int64_t)p->target->features,
                               c->key->problem.int8 ? TW_I8 : tw_working_type(&c->key->problem),
                               fixed->side, *fixed->kernel.text != 0};
    const tw_key key = {{{kernels, sizeof kernels}}};
    if (!(c->shared = tw_cache_find(&c->pattern->schedules, &key))) {
        if (!(c->shared = tw_object_create(sizeof *c->shared, clear_shared)))
            return TW_ERROR_MEMORY;
        tw_product_model model = model_of(p, GIVEN);
        model.analysis = &c->shared->analysis;
        TW_TRY(tw_analyse_for(c->pattern, &model, fixed, &c->shared->analysis));
        if (!c->unshared)
            tw_cache_add(&c->pattern->schedules, &key, c->shared, tw_analysis_bytes(model.analysis),
                         tw_cache_budget(c->pattern));
    }
    const tw_analysis given = c->analysis;
    c->analysis = c->shared->analysis;
    c->analysis.partition = given.partition;
    c->analysis.partitioner = given.partitioner;
    return TW_OK;
}

/* A plan takes at most twice the matrix in CSR form, unless the caller insists on how it is cut.
 * In int8 no format is free of padding, and the cost model alone keeps it down. */
static tw_status prepare(tw_planner *p) {
    context *c = p->request->context;
    const tw_constraints *fixed = constraints_of(p);
    const double value = (double)tw_dtype_size(tw_working_type(&c->key->problem));
    const double csr_bytes =
        (double)c->pattern->entries * (4 + value) + 4 * (double)(c->pattern->rows + 1);
    if (!tw_has_caches(p->target))
        p->shortlist =
            tw_min(SCRATCHPAD_SHORTLIST, 1 + SHORTLIST_ENTRIES / (c->pattern->entries + 1));
    else if (!*fixed->kernel.text && fixed->bands <= 1 && fixed->k_split <= 1 && !fixed->n_split &&
             !tw_requires_strips(fixed) && !c->key->problem.int8)
        p->most_plan_bytes = fmax(2 * csr_bytes, SMALL_PLAN_BYTES);
    return share_analysis(p, c);
}

static tw_status propose(tw_planner *p, view of, tw_strips strips) {
    const context *c = p->request->context;
    const tw_product_model model = model_of(p, of);
    return tw_propose_configs(p, &(tw_product_search){&model, constraints_of(p), &c->excluded,
                                                      strips, c->key->limits & TW_SUMS_IN_ORDER,
                                                      c->key->limits & TW_ANY_WIDTH});
}

static tw_status build_config(const tw_planner *p, view of, const tw_config *config,
                              tw_schedule **out) {
    const tw_product_model model = model_of(p, of);
    tw_product_schedule *s;
    TW_TRY(tw_build_product(&model, p->request->key, config, &s));
    if (s && of == GIVEN && !config->kernel->int8)
        s->may_cluster = tw_locality_may_pay(&model, s);
    if (s && of == RUNS)
        s->entries = ((const context *)p->request->context)->pattern->entries;
    *out = (tw_schedule *)s;
    return TW_OK;
}

static bool allows_ranges(const tw_planner *p) {
    return !tw_requires_strips(constraints_of(p));
}

static tw_status estimate_ranges(tw_planner *p) {
    return propose(p, GIVEN, (tw_strips)0);
}

/* Split-K is also built with the light rows and columns last, whose effect only exact counts show.
 */
static tw_status build_ranges(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    const context *c = p->request->context;
    tw_config config = *tw_config_of(candidate);
    TW_TRY(build_config(p, GIVEN, &config, out));
    if (config.split_rows && !c->product->sampled && !constraints_of(p)->keep_order)
        TW_TRY(tw_has_light_lines(&c->analysis, &config.reordered));
    tw_schedule *other = NULL;
    if (config.reordered)
        TW_TRY(build_config(p, GIVEN, &config, &other));
    const bool wins = other && !(*out && tw_is_better(*out, other));
    tw_release(wins ? *out : other);
    *out = wins ? other : *out;
    return TW_OK;
}

static tw_status estimate_row_strips(tw_planner *p) {
    return propose(p, GIVEN, TW_ROW_STRIPS);
}

static tw_status estimate_column_strips(tw_planner *p) {
    return propose(p, GIVEN, TW_COLUMN_STRIPS);
}

static tw_status build_strips(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    return build_config(p, GIVEN, tw_config_of(candidate), out);
}

static bool clusters_may_pay(const tw_planner *p) {
    const tw_product_key *key = p->request->key;
    return !key->constraints.keep_order && !(key->limits & TW_ROWS_IN_ORDER) &&
           tw_as_product(p->best)->may_cluster;
}

static tw_status estimate_clusters(tw_planner *p) {
    context *c = p->request->context;
    if (!c->reordered) {
        TW_TRY(tw_order_rows(c->pattern, &c->reordered, &c->clustered.order));
        const tw_product_model model = model_of(p, CLUSTERED);
        if (c->reordered)
            TW_TRY(tw_analyse_for(c->reordered, &model, constraints_of(p), &c->clustered));
    }
    return c->reordered ? propose(p, CLUSTERED, (tw_strips)0) : TW_OK;
}

static tw_status build_clusters(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    return build_config(p, CLUSTERED, tw_config_of(candidate), out);
}

static bool is_int8(const tw_planner *p) {
    return ((const tw_product_key *)p->request->key)->problem.int8;
}

static tw_status estimate_runs(tw_planner *p) {
    context *c = p->request->context;
    if (!c->runs) {
        if (!(c->runs = tw_runs_of(c->pattern, c->of_runs.run = TW_DOT_TERMS)))
            return TW_ERROR_MEMORY;
        const tw_product_model model = model_of(p, RUNS);
        TW_TRY(tw_analyse_for(c->runs, &model, constraints_of(p), &c->of_runs));
    }
    return propose(p, RUNS, (tw_strips)0);
}

static tw_status build_runs(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    return build_config(p, RUNS, tw_config_of(candidate), out);
}

static const tw_plan_strategy strategies[] = {
    {"ranges", allows_ranges, estimate_ranges, build_ranges, .costly = false},
    {"runs of four", is_int8, estimate_runs, build_runs, .costly = false},
    {"row strips", NULL, estimate_row_strips, build_strips, .costly = true},
    {"column strips", NULL, estimate_column_strips, build_strips, .costly = true},
    {"clustered rows", clusters_may_pay, estimate_clusters, build_clusters, .margin = 0.92},
    {0}};

/* Only padding makes a plan too large, so a kernel whose format pads is ruled out. */
static tw_status exclude(tw_planner *p, bool *ruled_out) {
    context *c = p->request->context;
    const tw_kernel *kernel = tw_as_product(p->best)->layout.config.kernel;
    *ruled_out = !tw_format_of(kernel)->unpadded;
    if (!*ruled_out)
        return TW_OK;
    const tw_kernel **slot = tw_array_extend(&c->excluded, 1, sizeof(tw_kernel *));
    if (!slot)
        return TW_ERROR_MEMORY;
    *slot = kernel;
    return TW_OK;
}

static tw_status refuse(const tw_planner *p) {
    return p->best ? tw_refuse_size(constraints_of(p), p->target,
                                    (double)tw_schedule_load(p->best).peak_bytes)
                   : tw_refuse_constraints(constraints_of(p));
}

static json_t *describe(const tw_planner *p, const tw_candidate *candidate) {
    const tw_product_candidate *c = (const tw_product_candidate *)candidate;
    return tw_describe_config(&c->config, &c->cost,
                              ((const tw_product_key *)p->request->key)->transposed);
}

static uint32_t checksum(uLong so_far, const void *bytes, int64_t count, size_t size) {
    return (uint32_t)crc32_z(so_far, bytes, (size_t)count * size);
}

/* A finding outlives a change of costs: of the target, only the number of tiles counts. */
static void name_for(const context *c, const tw_target *target, char *text) {
    const tw_product_problem *p = &c->key->problem;
    const uint32_t rows = checksum(0, c->pattern->pointers, c->pattern->rows + 1, sizeof(int64_t));
    snprintf(text, TW_FINDING_TEXT_BYTES,
             "%s %" PRId64 "x%" PRId64 " pattern %08x n %" PRId64 " batch %" PRId64
             " %s %s %s order %d %d tiles %" PRId64 " %s pins %08x",
             c->product->operation.name, p->m, p->k,
             checksum(rows, c->pattern->indices, c->pattern->entries, sizeof(int32_t)),
             tw_planned_width(p->n), tw_planned_width(p->batch), tw_dtype_name(p->input),
             tw_dtype_name(p->int8 ? TW_I8 : p->partials), tw_dtype_name(p->output),
             (int)p->b_order, (int)p->c_order, target->tiles, tw_isa_name(target->isa),
             checksum(0, &c->key->constraints, 1, sizeof c->key->constraints));
}

static void name_problem(const tw_planner *p, char *text) {
    name_for(p->request->context, p->target, text);
}

tw_status tw_has_finding(const tw_product *product, tw_pattern *pattern, const tw_product_key *key,
                         bool *found) {
    tw_target host;
    tw_finding finding = {0};
    TW_TRY(tw_host_target(&host));
    name_for(&(context){product, pattern, .key = key}, &host, finding.problem);
    TW_TRY(tw_recall_finding(&finding));
    *found = *finding.config;
    return TW_OK;
}

/* They differ only a little in their bands, or in their blocks. */
static bool are_alike(const tw_candidate *first, const tw_candidate *second) {
    const tw_config *a = tw_config_of(first), *b = tw_config_of(second);
    return a->kernel == b->kernel && a->packed == b->packed && a->split_rows == b->split_rows &&
           a->strips == b->strips && a->n_split == b->n_split && a->parts == b->parts &&
           a->k_split == b->k_split && a->panel == b->panel && 2 * a->bands < 3 * b->bands &&
           2 * b->bands < 3 * a->bands;
}

static const tw_tuning tuning = {name_problem, tw_name_config, are_alike, tw_time_products};
const tw_search_space tw_product_space = {strategies, sizeof(tw_product_candidate),
                                          prepare,    tw_compare_configs,
                                          exclude,    refuse,
                                          describe,   &tuning};

static tw_status schedule(context c, tw_pattern *pattern, tw_request request, tw_schedule **out) {
    c.pattern = pattern;
    request.operation = &c.product->operation;
    request.key = c.key;
    request.key_bytes = sizeof *c.key;
    request.context = &c;
    request.cache = &pattern->schedules;
    request.cache_budget = tw_cache_budget(pattern);
    const tw_status status = tw_schedule_for(&request, out);
    tw_release(c.shared);
    tw_clear_analysis(&c.clustered);
    tw_release(c.reordered);
    tw_clear_analysis(&c.of_runs);
    tw_release(c.runs);
    free(c.excluded.items);
    return status;
}

tw_status tw_schedule_product(const tw_product *product, tw_pattern *pattern,
                              const tw_product_key *key, int threads, tw_schedule **out) {
    return schedule(
        (context){product, .key = key, .threads = threads}, pattern,
        (tw_request){.findings = TW_USE_FINDINGS, .uncached = key->limits & ~TW_ANY_WIDTH}, out);
}

tw_status tw_schedule_unshared(const tw_product *product, tw_pattern *pattern,
                               const tw_product_key *key, int threads, tw_schedule **out) {
    return schedule((context){product, .key = key, .threads = threads, .unshared = true}, pattern,
                    (tw_request){.uncached = true, .findings = TW_USE_FINDINGS}, out);
}

static tw_status take_partition(const tw_tensor *given, const tw_pattern *pattern,
                                const tw_target *target, tw_constraints *fixed,
                                int32_t **partition) {
    if (!tw_requires_strips(fixed))
        return TW_FAIL(TW_ERROR_VALUE, "a partition is of strips, which are turned off");
    fixed->side = tw_max(fixed->side, 1);
    const int64_t lines = fixed->strips == TW_ROW_STRIPS ? pattern->rows : pattern->columns;
    TW_TRY(tw_take_partition(given, tw_ceil_div(lines, fixed->side), partition, &fixed->parts));
    if (fixed->parts > 1 && fixed->parts * tw_max(fixed->n_split, 1) > target->tiles)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the partition has %" PRId64 " parts for each slice, but %s has %" PRId64
                       " tiles",
                       fixed->parts, target->name, target->tiles);
    return TW_OK;
}

tw_status tw_schedule_as_asked(const tw_product *product, tw_pattern *pattern,
                               const tw_product_problem *problem, const tw_matmul_options *given,
                               bool transposed, tw_schedule **out) {
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    if ((double)problem->n * (double)problem->batch > (double)TW_MAX_PLANNED_WIDTH)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "n is %.0f over the whole batch, past a plan's limit of 2^40",
                       (double)problem->n * (double)problem->batch);
    tw_product_key key = {.problem = *problem, .transposed = transposed};
    key.problem.batch = tw_max(problem->batch, 1); /* a plan serves any batch */
    tw_target target;
    /* No key holds a caller's partition or partitioner. */
    tw_request request = {.target = &target,
                          .trace = options.trace,
                          .uncached = options.partition || options.partitioner};
    TW_TRY(tw_take_target(options.target, &target));
    TW_TRY(
        tw_take_constraints(&options, product->sampled, &target, &key.problem, &key.constraints));
    TW_TRY(tw_take_effort(options.effort, &target, &request.findings));
    key.constraints.strips = tw_transpose_strips((tw_strips)key.constraints.strips, transposed);
    int32_t *partition = NULL;
    tw_status status = options.partition ? take_partition(options.partition, pattern, &target,
                                                          &key.constraints, &partition)
                                         : TW_OK;
    const tw_analysis strips = {.partition = partition, .partitioner = options.partitioner};
    if (status == TW_OK)
        status =
            schedule((context){product, .key = &key, .analysis = strips}, pattern, request, out);
    free(partition);
    return status;
}
