/* On a core, a task costs its instructions plus its traffic. Instructions are counted by kind. A
 * byte is priced by the level that it comes from, which follows from how many bytes pass between
 * two uses of it. The prices themselves are the target's: see kernel/costs.h. */
#include "sparse/product/cost.h"

/* One part's work on one slice, with the sizes that the terms need. */
typedef struct {
    const tw_product_model *model;
    const double *price;
    const tw_config *config;
    const tw_work *work;
    double element, vector;     /* bytes */
    double strips, panels;      /* in the slice */
    double visits;              /* to A's stream */
    double strip, panel, slice; /* the bytes in a row of each */
    double vectors;             /* in a row of a strip, weighted by their width */
    double band, block;         /* rows of B, as wide as accumulators, and of those */
    double fetches;             /* of rows of B, for each strip */
    double stream, footprint;   /* bytes of A, and of all that the task touches */
    double sharers;             /* the parts that use a row of B, which a shared cache holds once */
    double far;                 /* the cycles of a byte that is used once */
} task;

/* What a byte from level `l` costs more than one from the level before. */
static double surcharge(const tw_target *target, int l) {
    return 1 / target->level[l].rate - 1 / target->level[l - 1].rate;
}

/* For a byte that is used again after `distance` bytes, with `unusable` more in a core's own
 * caches; shared ones hash their addresses. Miss rates rise smoothly with size. */
static double byte_cycles_among(const task *t, double distance, double unusable) {
    const tw_target *target = t->model->target;
    double cycles = 0;
    for (int l = 1; l < target->levels; l++) {
        const double ratio = (distance + (l <= 2 ? unusable : 0)) /
                             (1 + t->price[TW_USABLE] * (double)target->level[l - 1].bytes);
        cycles += surcharge(target, l) * (1 - 1 / (1 + ratio * ratio * ratio));
    }
    return cycles;
}

static double byte_cycles(const task *t, double distance) {
    return byte_cycles_among(t, distance, 0);
}

/* What `bytes` of each of the caller's rows take up: rows that lie a power of two apart use only
 * some of a cache's sets. */
static double bytes_in_cache(const task *t, double bytes) {
    const int64_t row = t->model->problem->n * (int64_t)t->element;
    return t->model->problem->b_order == TW_BY_ROWS ? fmax(bytes, (double)(row & -row)) : bytes;
}

static bool converts(const task *t, tw_dtype dtype) {
    const tw_kernel *kernel = t->config->kernel;
    return dtype != (kernel->sddmm ? kernel->types.b : kernel->types.c);
}

static bool stored_by_kernel(const task *t) {
    const tw_product_problem *problem = t->model->problem;
    return problem->c_order == TW_BY_ROWS && !t->config->kernel->narrow && t->work->slots == 0 &&
           !converts(t, t->config->kernel->sddmm ? problem->input : problem->output);
}

static double sweep_instructions(const task *t) {
    const tw_kernel *kernel = t->config->kernel;
    const tw_packed_format *format = tw_format_of(kernel);
    const double *price = t->price, across = t->strips / t->visits;
    const double row = format->stores_runs ? price[TW_SUM_VECTOR]
                       : kernel->narrow ? price[TW_NARROW_ROW] + price[TW_NARROW_ELEMENT] * across *
                                                                     t->strip / t->element
                                        : price[TW_WIDE_ROW] + price[TW_SUM_VECTOR] * t->vectors;
    const double group =
        (1 + format->counts_shared_steps) * price[TW_LOOP_END] + kernel->rows * row;
    const double steps = format->cost(&(tw_step_load){
        price, t->config, t->work, t->model->problem->n % kernel->unit != 0, t->strips, t->panels,
        t->visits, t->strip / t->element, t->vectors, t->fetches, t->model->analysis->side});
    const double waiting = format->unchained ? 0 : t->work->steps * price[TW_FMA_LATENCY];
    /* A wide kernel's loads lose time as they near the FMAs' latency, before they reach it. */
    const double both =
        kernel->narrow ? fmax(steps, waiting) : sqrt(hypot(steps * steps, waiting * waiting));
    return t->strips * both +
           t->visits * (t->work->groups * group + t->work->sweeps * price[TW_SWEEP]);
}

/* For each fetch of a row of B, but for the first one of a row that is read in place. */
static double fetch_cycles(const task *t) {
    const tw_config *config = t->config;
    const tw_reuse *reuse = &t->model->analysis->entries;
    const tw_target *target = t->model->target;
    const bool in_order = tw_format_of(config->kernel)->shares_fetches;
    double width = t->strip * t->strips / t->visits, first_uses = 0, cycles = 0;
    if (!config->packed) {
        width = bytes_in_cache(t, width);
        first_uses = (double)reuse->used / fmax((double)reuse->pattern->entries, 1);
    }
    for (int l = 1; l < target->levels; l++) {
        const double rows = t->price[TW_USABLE] * (double)target->level[l - 1].bytes / width *
                            (l > 2 && !config->packed ? t->sharers : 1);
        if (t->band <= rows)
            break;
        double misses =
            in_order
                ? (l > 1 ? 1 : t->price[TW_READ_IN_ORDER])
                : tw_expected_misses(reuse, rows * (double)(config->bands * tw_ranges_of(config)));
        /* Sorting rows by length parts neighbours, and loses about half of the nearest reuse. */
        if (l == 1 && !in_order && config->sorted && config->packed)
            misses += fmax(1 - rows / t->band - misses, 0) / 2;
        const bool starts_runs = !in_order && (l > 1 || !config->packed);
        const double bytes = tw_format_of(config->kernel)->strips_at_once ? TW_CACHE_LINE
                             : in_order                                   ? t->strip
                                        : fmax(t->strip, TW_CACHE_LINE);
        cycles += fmax(misses - first_uses, 0) * surcharge(target, l) *
                  (bytes + starts_runs * 2 * t->price[TW_RUN_START]);
    }
    return cycles;
}

/* B's rows, and the accumulators between bands. */
static double sweep_traffic(const task *t) {
    const double of_sweep = t->stream / fmax(t->work->sweeps, 1);
    double sums = 0;
    if (t->config->bands > 1 || !stored_by_kernel(t))
        sums = t->work->groups * t->config->kernel->rows * t->strip *
               byte_cycles(t, of_sweep + (t->block + t->band) * t->panel);
    return t->strips * (t->fetches * fetch_cycles(t) +
                        (t->config->kernel->sddmm ? 1 : t->price[TW_SUMMED]) * sums);
}

static double stream_traffic(const task *t) {
    const double of_sweep = t->stream / fmax(t->work->sweeps, 1);
    double cycles = t->far;
    if (t->panels > 1)
        cycles +=
            (t->panels - 1) * byte_cycles(t, t->stream + (t->footprint - t->stream) / t->panels);
    if (t->visits > t->panels)
        cycles +=
            (t->visits - t->panels) * byte_cycles(t, of_sweep + (t->block + t->band) * t->strip);
    return t->price[TW_STREAMED] * t->stream * cycles;
}

/* For copying `rows` rows of the slice between one of the caller's arrays and scratch. */
static double copy_instructions(const task *t, tw_order order, tw_dtype dtype, double rows) {
    const double *price = t->price, vectors = ceil(t->strip / t->vector);
    const double n = (double)t->model->problem->n, width = t->strip / t->element;
    const bool one_run = t->strip < TW_CACHE_LINE && width == n;
    double row = one_run && order == TW_BY_ROWS ? t->strip / t->vector * price[TW_MOVED_VECTOR]
                 : width == 1                   ? price[TW_SCALAR_LOAD]
                 : order == TW_SCATTERED  ? width * price[TW_SCALAR_LOAD] + price[TW_MOVED_ROW]
                 : order == TW_BY_COLUMNS ? vectors * price[TW_TRANSPOSED_VECTOR]
                                          : vectors * price[TW_MOVED_VECTOR] + price[TW_MOVED_ROW];
    if (converts(t, dtype))
        row += vectors * price[TW_VECTOR_LOAD] + (order == TW_BY_COLUMNS ? 0 : price[TW_MOVED_ROW]);
    return rows * t->strips * row;
}

/* For `rows` rows of the slice, `at_once` at a time, in one of the caller's arrays of `all` rows.
 */
static double far_traffic(const task *t, tw_order order, tw_dtype dtype, double rows,
                          double at_once, int64_t all) {
    const double size = (double)tw_dtype_size(dtype);
    const double run = (order == TW_BY_ROWS ? t->panel / t->element : fmax(at_once, 1)) * size;
    const double line = (double)(order == TW_BY_ROWS ? t->model->problem->n : all) * size;
    return rows * t->slice / t->element * size * t->far *
           (run < line ? 1 + t->price[TW_RUN_START] / run : 1);
}

/* Of SDDMM's results. Partial ones are kept, read back and scattered, and column strips scatter
 * theirs. Parts that share a row take the cache line at each cut from one another. */
static double placing(const task *t) {
    const double scattered = t->work->steps * t->config->kernel->rows * t->price[TW_PADDED_PLACE];
    if (t->model->product->combines(t->model, t->config, NULL))
        return 2 * scattered;
    if (t->config->strips == TW_COLUMN_STRIPS)
        return scattered;
    return t->config->k_split > 1 ? t->work->rows * t->price[TW_LISTED_ROW] / 8 : 0;
}

static double row_traffic(const task *t) {
    const tw_product_problem *p = t->model->problem;
    const tw_work *work = t->work;
    const tw_order order = work->slots > work->rows / 2 ? TW_BY_ROWS : p->c_order;
    const bool reads = t->config->kernel->sddmm; /* it reads X, and writes no C */
    const tw_dtype dtype = reads ? p->input : p->output;
    double cycles = (reads ? 1 : t->price[TW_WRITTEN]) *
                    far_traffic(t, order, dtype, work->rows, t->block, p->m);
    /* Stores that bypass the caches reach memory a strip at a time. */
    if (!reads && stored_by_kernel(t) &&
        tw_outgrows_caches(t->model->target, (double)p->m * (double)p->n * t->element))
        cycles += work->rows * (t->strips - t->panels) * 2 * t->price[TW_RUN_START] * t->far;
    if (t->model->analysis->order)
        cycles += work->rows * t->panels * 2 * t->price[TW_RUN_START] * t->far;
    if (!stored_by_kernel(t))
        cycles += copy_instructions(t, order, dtype, work->rows);
    return cycles + (reads ? placing(t) : work->slots * t->panels * t->price[TW_LISTED_ROW]);
}

static double packing(const task *t) {
    const tw_product_problem *p = t->model->problem;
    const double rows = t->work->packed_rows;
    if (!t->config->packed)
        return t->price[TW_READ_IN_PLACE] * far_traffic(t, TW_BY_ROWS, p->input, t->band, 0, 0);
    /* A packed band is written once, and each sweep begins by reading it back. Quantizing reads all
     * of B's rows beforehand, for their range, and keeps all the bands. */
    const tw_kernel *kernel = t->config->kernel;
    const double moved = t->price[TW_WRITTEN] * rows / kernel->terms + t->work->sweeps * t->band;
    const double ranged = kernel->int8 ? (double)p->k : 0;
    const double kept = kernel->int8 ? rows / kernel->terms : t->band;
    return copy_instructions(t, p->b_order, p->input, ranged + rows * kernel->run) +
           far_traffic(t, p->b_order, p->input, fmax(ranged, rows), fmax(ranged, t->band), p->k) +
           moved * t->slice * byte_cycles(t, kept * t->panel);
}

tw_breakdown tw_core_cost(const tw_product_model *model, const tw_product_task *given,
                          double limit) {
    const tw_config *config = given->config;
    const tw_work *work = given->work;
    const tw_kernel *kernel = config->kernel;
    /* A slice of a batch is some items, or a piece of one. */
    const int64_t columns = tw_min(given->columns, model->problem->n);
    const double items = (double)given->columns / (double)columns, bands = (double)config->bands;
    const double strips = (double)tw_ceil_div(columns, config->strip);
    task t = {.model = model,
              .price = model->target->core,
              .config = config,
              .work = work,
              .element = (double)(kernel->sddmm ? tw_element_bytes : tw_accumulator_bytes)(config),
              .vector = tw_isa_vector_bytes(kernel->set->isa),
              .strips = items * strips,
              .panels = items * (double)tw_ceil_div(columns, config->panel),
              .band = work->used / bands / kernel->terms,
              .block = work->rows / fmax(work->sweeps / bands, 1),
              .fetches = work->steps * (tw_format_of(kernel)->shares_fetches ? 1 : kernel->rows) -
                         work->shared_fetches,
              .stream = tw_stream_bytes(config, work)};
    const int at_once = tw_format_of(kernel)->strips_at_once;
    t.visits = at_once ? fmax(t.panels, items * ceil(strips / at_once)) : t.strips;
    t.slice = (double)given->columns * t.element;
    t.strip = (double)tw_round_up(columns, kernel->unit) * t.element / strips;
    t.panel = t.strip * t.strips / t.panels;
    t.vectors = t.strip / t.vector *
                (t.vector < tw_isa_vector_bytes(model->target->isa) ? t.price[TW_HALF_VECTOR] : 1);
    const double instructions = sweep_instructions(&t);
    if (instructions > limit || !tw_has_caches(model->target))
        return (tw_breakdown){.kernel = instructions};
    const double rows = work->rows + work->used * kernel->run;
    t.footprint = t.stream + rows * t.slice +
                  ((bands > 1 ? t.block : 0) + (config->packed ? t.band : 0)) * t.panel;
    t.sharers = fmax(
        work->used * (double)config->parts / fmax((double)model->analysis->entries.used, 1), 1);
    const double copies = work->used * kernel->run * t.slice * (1 - 1 / t.sharers);
    t.far = byte_cycles_among(&t, t.footprint - copies,
                              copies + rows * (bytes_in_cache(&t, t.slice) - t.slice));
    return (tw_breakdown){.fetch_b = packing(&t),
                          .fetch_values = stream_traffic(&t),
                          .kernel = instructions + sweep_traffic(&t),
                          .place = row_traffic(&t)};
}
