/* Fits the host's costs to the clock. Generated layers, graphs and meshes are each cut in several
 * ways and timed. The costs are then moved, one at a time and in ever smaller steps, towards the
 * least error in the logarithm of the time. A weak pull keeps each near its typical value, since
 * the samples say little about some.
 *
 * A machine's speed drifts, but one trial's plans are timed together. So most of the error that a
 * trial's plans share is forgiven: it is their ranking that steers the search. */
#include "base/clock.h"
#include "base/interrupt.h"
#include "ops/spmm/task.h"
#include "sparse/product/planner.h"

enum { PLANS_A_TRIAL = 8, FEWEST_TRIALS = 2, MOST_PARAMETERS = TW_CORE_COSTS + TW_MOST_LEVELS + 1 };

static const double SLACK = 1.8; /* dearer candidates are never chosen, and need no fit */
static const double SHARED_ERROR_WEIGHT = 0.25, PULL = 0.08;
static const double FIRST_STEP = 0.5, LAST_STEP = 0.02; /* in a cost's logarithm */
static const double TIMING_SHARE = 0.8;

typedef struct {
    tw_config config;
    tw_work work; /* of its slowest part */
    double seconds;
} sample;

typedef struct {
    tw_pattern *pattern;
    tw_analysis analysis;
    tw_product_problem problem;
    int count;
    sample samples[PLANS_A_TRIAL];
} trial;

typedef unsigned short generator[3];

static double between(generator random, double least, double most) {
    return least * pow(most / least, erand48(random));
}

/* Each row has columns at random within `reach` of the diagonal. */
static tw_pattern *generate(generator random, int64_t rows, int64_t columns, double length,
                            int64_t reach) {
    tw_pattern *pattern = tw_pattern_create(rows, columns, (int64_t)(2 * length * (double)rows));
    int64_t count = 0;
    for (int64_t row = 0; pattern && row < rows; row++) {
        const int64_t middle = row * columns / rows, first = tw_max(0, middle - reach);
        const int64_t end = tw_min(columns, middle + reach);
        const double density =
            fmin(0.99, length * between(random, 0.6, 1.6) / (double)(end - first));
        for (int64_t column = first - 1;;) {
            column += 1 + (int64_t)(log1p(-erand48(random)) / log1p(-density));
            if (column >= end || count == pattern->entries)
                break;
            pattern->indices[count++] = (int32_t)column;
        }
        pattern->pointers[row + 1] = count;
    }
    if (pattern)
        pattern->entries = count;
    return pattern;
}

/* Three layers for each graph or mesh. */
static tw_status generate_trial(generator random, int64_t number, trial *t) {
    static const int64_t widths[] = {256, 128, 1, 256, 4, 128, 13, 49, 256},
                         graph_widths[] = {128, 32, 64, 256};
    const bool graph = number % 4 == 3;
    const int64_t m = (int64_t)(graph ? between(random, 2e3, 3e4) : between(random, 64, 3000));
    const int64_t k = graph ? m : (int64_t)between(random, 128, fmin(4608, 2e6 / (double)m));
    const double length =
        graph ? between(random, 4, 6e5 / (double)m) : (double)k * between(random, 0.015, 0.6);
    const int64_t n = graph ? graph_widths[number / 4 % 4] : widths[number % TW_COUNT_OF(widths)];
    const tw_dtype dtype = n == 32 ? TW_F64 : TW_F32;
    const tw_order order = !graph && n == 128 ? TW_BY_COLUMNS : TW_BY_ROWS;
    t->problem = (tw_product_problem){m,     k,       n,     1,     dtype,      dtype,
                                      dtype, TW_LEFT, order, order, TW_NO_INT8, false};
    t->pattern = generate(random, m, k, length,
                          graph && number % 3 ? (int64_t)between(random, length, 3e3) : k);
    return t->pattern ? TW_OK : TW_ERROR_MEMORY;
}

static double cycles_of(const tw_product_model *model, const tw_config *config,
                        const tw_work *work) {
    const tw_product_task task = tw_widest_task(model, config, work);
    const tw_breakdown multiplying = tw_multiply_cost(model, &task, INFINITY);
    const tw_breakdown combining = model->product->combine_cost(model, &task);
    const double barriers = config->n_split * config->parts > 1 ? 1 + config->split_rows : 0;
    return (double)config->passes *
           (tw_total(tw_cycles_of(&multiplying)) + tw_total(tw_cycles_of(&combining)) +
            barriers * model->target->barrier_cycles);
}

static sample sample_of(const tw_product_model *model, const tw_layout *layout, double seconds) {
    sample s = {layout->config, tw_count_work(layout, 0), seconds};
    for (int64_t part = 1; part < layout->config.parts; part++) {
        const tw_work work = tw_count_work(layout, part);
        if (cycles_of(model, &s.config, &work) > cycles_of(model, &s.config, &s.work))
            s.work = work;
    }
    return s;
}

/* The model's best, and others at random, with a leaning to the cheap. */
static tw_status time_candidates(generator random, const tw_product_model *model,
                                 const tw_product_key *key, const tw_planner *p, trial *t) {
    const tw_product_candidate *list = p->candidates.items;
    int64_t worthy = 0;
    while (worthy < p->candidates.count &&
           list[worthy].candidate.cycles <= SLACK * list[0].candidate.cycles)
        worthy++;
    tw_product_schedule *schedules[PLANS_A_TRIAL];
    double seconds[PLANS_A_TRIAL];
    tw_status status = TW_OK;
    for (int i = 0; status == TW_OK && i < tw_min(PLANS_A_TRIAL, worthy); i++) {
        const int64_t pick = i ? (int64_t)((double)worthy * pow(erand48(random), 1.5)) : 0;
        status = tw_build_product(model, key, &list[pick].config, &schedules[t->count]);
        t->count += schedules[t->count] != NULL;
    }
    if (status == TW_OK && t->count)
        status = tw_time_products((tw_schedule **)schedules, t->count, seconds);
    for (int i = 0; i < t->count; i++) {
        if (status == TW_OK)
            t->samples[i] = sample_of(model, &schedules[i]->layout, seconds[i]);
        tw_release(schedules[i]);
    }
    return status;
}

static int by_cycles(const void *first, const void *second) {
    const tw_candidate *a = first, *b = second;
    return (a->cycles > b->cycles) - (a->cycles < b->cycles);
}

static tw_status run_trial(generator random, int64_t number, const tw_target *host, trial *t) {
    TW_TRY(generate_trial(random, number, t));
    const tw_product_key key = {.problem = t->problem};
    const tw_product_model model = {&tw_spmm_product, &t->problem, &t->analysis, host,
                                    .most_bytes = INFINITY};
    TW_TRY(tw_analyse_for(t->pattern, &model, &key.constraints, &t->analysis));
    tw_planner p = {.request = &(tw_request){.operation = &tw_spmm_product.operation},
                    .target = host,
                    .most_plan_bytes = INFINITY,
                    .slack = SLACK,
                    .least_cycles = INFINITY};
    tw_status status = tw_propose_configs(
        &p, &(tw_product_search){&model, &key.constraints, .excluded = &(tw_array){0}});
    if (status == TW_OK) {
        qsort(p.candidates.items, (size_t)p.candidates.count, sizeof(tw_product_candidate),
              by_cycles);
        status = time_candidates(random, &model, &key, &p, t);
    }
    free(p.candidates.items);
    return status;
}

/* Prices need only the counts, and many trials would fill the memory. */
static void drop_arrays(trial *t) {
    tw_clear_analysis(&t->analysis);
    t->analysis.mask = NULL;
    if (t->pattern) {
        free(t->pattern->indices);
        t->pattern->indices = NULL;
    }
}

static tw_status add_trial(generator random, const tw_target *host, tw_array *trials) {
    trial *t = tw_array_extend(trials, 1, sizeof *t);
    if (!t)
        return TW_ERROR_MEMORY;
    *t = (trial){0};
    const tw_status status = run_trial(random, trials->count - 1, host, t);
    drop_arrays(t);
    return status;
}

/* Squares for small errors, and less for the outliers that a busy machine makes. */
static double penalty(double error) {
    return 0.04 * log1p(error * error / 0.04);
}

static double misfit(const tw_target *target, const tw_array *trials) {
    double sum = 0;
    for (const trial *t = trials->items; t < (const trial *)trials->items + trials->count; t++) {
        const tw_product_model model = {&tw_spmm_product, &t->problem, &t->analysis, target,
                                        .most_bytes = INFINITY};
        double errors[PLANS_A_TRIAL], mean = 0;
        for (int i = 0; i < t->count; i++) {
            const sample *s = &t->samples[i];
            errors[i] = log(cycles_of(&model, &s->config, &s->work) / target->hertz / s->seconds);
            mean += errors[i] / t->count;
        }
        for (int i = 0; i < t->count; i++)
            sum += penalty(errors[i] - mean) + SHARED_ERROR_WEIGHT * penalty(mean);
    }
    for (int l = 1; l < target->levels; l++)
        if (target->level[l].rate > target->level[l - 1].rate)
            return INFINITY;
    return sum;
}

static tw_status fit(tw_target *target, const tw_array *trials) {
    double *parameters[MOST_PARAMETERS] = {&target->hertz, &target->barrier_cycles};
    double moved[MOST_PARAMETERS] = {0}, least = misfit(target, trials);
    int count = 2;
    for (int l = 1; l < target->levels; l++)
        parameters[count++] = &target->level[l].rate;
    for (int i = 0; i < TW_CORE_COSTS; i++)
        parameters[count++] = &target->core[i];
    for (double step = FIRST_STEP; step > LAST_STEP;) {
        int moves = 0;
        for (int i = 0; i < 2 * count; i++) {
            TW_TRY(tw_poll());
            const double before = *parameters[i / 2], move = i % 2 ? -step : step;
            const double pull = i < 2 ? 0 : PULL * move * (2 * moved[i / 2] + move);
            *parameters[i / 2] *= exp(move);
            const double now = misfit(target, trials);
            if (now + pull < least - 1e-3) {
                least = now;
                moved[i / 2] += move;
                moves++;
            } else {
                *parameters[i / 2] = before;
            }
        }
        step /= moves > 1 ? 1 : 2;
    }
    return TW_OK;
}

tw_status tw_calibrate(double seconds, tw_target **out) {
    TW_REQUIRE(out);
    if (!(seconds >= 0 && seconds <= TW_MAX_CALIBRATION_SECONDS))
        return TW_FAIL(TW_ERROR_VALUE, "seconds is %g, outside 0 to %d", seconds,
                       TW_MAX_CALIBRATION_SECONDS);
    tw_target target;
    TW_TRY(tw_detect_host(&target));
    generator random = {1, 2, 3};
    tw_array trials = {0};
    tw_status status = TW_OK;
    for (const double end = tw_seconds() + TIMING_SHARE * seconds;
         status == TW_OK && (trials.count < FEWEST_TRIALS || tw_seconds() < end);)
        status = add_trial(random, &target, &trials);
    if (status == TW_OK)
        status = fit(&target, &trials);
    for (trial *t = trials.items; t < (trial *)trials.items + trials.count; t++)
        tw_release(t->pattern);
    free(trials.items);
    return status == TW_OK ? tw_give_target(&target, out) : status;
}
