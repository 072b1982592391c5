/* The search is a loop nest with a function for each level, from the end of this file upwards:
 * kernel, slices of n, partition of A, panel, bands, block rows. The last three go in geometric
 * steps, and `consider` estimates each configuration in constant time. A scratchpad needs no cache
 * blocking: it holds its whole share, in as few passes as fit.
 *
 * A finding cuts every level down to one branch, so it costs one estimate, and no file can name a
 * configuration that the search would not reach. */
#include "sparse/product/search.h"

#include "base/interrupt.h"

#include <string.h>

enum {
    FEWEST_BAND_ROWS = 32,
    BLOCK_HALVINGS = 2,
    LOCAL_BLOCK_GROUPS = 256, /* with one band: enough to sort, and few enough to keep locality */
    UNCACHED_BLOCK_ROWS = 4096,
    MOST_K_SPLIT = 256,
    MOST_STRIP_BLOCKS = 1 << 16
};

/* The loop over bands stops once the instructions alone cost this many times the best total. It is
 * above 1, as another number of bands may share more loads. */
static const double HOPELESS = 1.1;

/* Shorter blocks are not tried for what costs this many times the best. */
static const double FAR_BEHIND = 1.15;

typedef struct {
    tw_planner *planner;
    tw_product_search given;
    const tw_product_problem *problem;
    const tw_target *target;
    bool cached;
    bool in_turn;   /* whether a tile may take several bands */
    int kernel;     /* the current one's place in the table */
    tw_work extent; /* of a part, under the current partition */
    double least;   /* the lowest estimate for the current panel */
    double latest;  /* and the last */
    tw_status status;
} search;

void tw_name_config(const tw_candidate *candidate, char *text) {
    static const char *const kinds[] = {" straddle", " rows", " columns"};
    const tw_config *c = tw_config_of(candidate);
    snprintf(text, TW_FINDING_TEXT_BYTES,
             "%s%s%s n_split %" PRId64 " parts %" PRId64 " k_split %" PRId64 " bands %" PRId64
             " panel %" PRId64 " block_rows %" PRId64,
             tw_name_kernel(c->kernel).text, c->packed ? " packed" : "",
             c->split_rows ? kinds[c->strips] : "", c->n_split, c->parts, c->k_split, c->bands,
             c->panel, c->block_rows);
}

/* Whether there is a finding, with another value for this field. */
static bool is_ruled_out(const search *s, const char *field, int64_t value) {
    const char *at = s->planner->finding ? strstr(s->planner->finding, field) : NULL;
    return s->planner->finding && (!at || strtoll(at + strlen(field), NULL, 10) != value);
}

/* Estimates a configuration and proposes it. False if more bands are not worth trying. */
static bool consider(search *s, tw_config config) {
    const tw_product_model *model = s->given.model;
    s->latest = 0;
    if (is_ruled_out(s, " bands ", config.bands) ||
        is_ruled_out(s, " block_rows ", config.block_rows))
        return true;
    const tw_work work = tw_estimate_work(model->analysis, &config, s->extent);
    /* Each entry's place is stored beside the stream. */
    const double place_bytes = 4 * (double)model->analysis->entries.pattern->entries;
    if (tw_stream_bytes(&config, &work) * (double)config.parts >
            s->planner->most_plan_bytes - place_bytes &&
        !tw_format_of(config.kernel)->unpadded)
        return true;
    if (!s->given.constraints->passes)
        tw_fit_passes(model, &config, &work);
    const int64_t tasks = config.n_split * config.parts;
    const double turns = (double)tw_ceil_div(tasks, s->target->tiles),
                 passes = (double)config.passes;
    const tw_product_task task = tw_widest_task(model, &config, &work);
    const double combinations = !model->product->combines(model, &config, NULL) ? 0
                                : model->product->sampled                       ? 1
                                                                                : passes;

    tw_product_candidate c = {.config = config, .kernel = s->kernel};
    if (tasks > 1 && s->target->tiles > 1)
        c.cost.barriers = (passes + combinations) * s->target->barrier_cycles;
    if (combinations > 0) {
        const tw_breakdown combining = model->product->combine_cost(model, &task);
        tw_add_cost(&c.cost, &combining, combinations * turns);
    }
    const double most = tw_worth_proposing(s->planner);
    const double limit = HOPELESS * (most - tw_total(tw_cycles_of(&c.cost))) / (passes * turns);
    tw_breakdown multiplying = tw_multiply_cost(model, &task, limit);
    multiplying.fetch_values /= s->cached || model->product->sampled ? 1 : passes;
    tw_add_cost(&c.cost, &multiplying, passes * turns);
    const double cycles = tw_total(tw_cycles_of(&c.cost));
    s->least = fmin(s->least, s->latest = cycles);
    if (cycles <= most && s->status == TW_OK) {
        c.candidate = (tw_candidate){.cycles = cycles,
                                     .peak_bytes = tw_peak_bytes(model, &config, &work),
                                     .overfill = tw_overfill(model, &config, &work)};
        s->status = tw_propose(s->planner, &c.candidate);
    }
    return multiplying.kernel <= limit || multiplying.fetch_b > 0;
}

/* Between bands, accumulators wait in the second level, beside the band and the stream. */
static bool try_blocks(search *s, tw_config config) {
    const int64_t fixed = s->given.constraints->block_rows, m = tw_max(s->problem->m, 1);
    int64_t rows = UNCACHED_BLOCK_ROWS;
    if (s->cached)
        rows = tw_min(tw_blocking_bytes(s->target) / 2 /
                          (config.panel * tw_accumulator_bytes(&config)),
                      TW_MOST_BLOCK_ROWS);
    const double row =
        (double)s->problem->n * (double)tw_accumulator_bytes(&config) / (double)config.n_split;
    tw_format_of(config.kernel)
        ->tune(&config, s->target, (double)s->given.model->analysis->entries.used * row,
               (double)s->problem->m * (double)s->problem->batch * row / (double)config.parts);
    if (config.bands == 1 && config.sorted)
        rows = tw_min(rows, (int64_t)LOCAL_BLOCK_GROUPS * config.kernel->rows);
    config.block_rows = fixed ? fixed : tw_round_up(tw_max(tw_min(rows, m), 1), TW_GRAIN);
    config.keeps_bands = config.any_width && config.bands > 1 && config.block_rows < m &&
                         !config.kernel->int8 &&
                         s->problem->k * config.panel * tw_element_bytes(&config) <=
                             2 * tw_blocking_bytes(s->target);
    if (!consider(s, config))
        return false;
    for (int i = 0; i < BLOCK_HALVINGS && config.bands > 1 && s->cached && !fixed &&
                    s->latest <= FAR_BEHIND * tw_worth_proposing(s->planner);
         i++) {
        rows /= 2;
        config.block_rows = tw_round_up(tw_max(rows, 1), TW_GRAIN);
        if (config.block_rows < m * tw_ranges_of(&config) / config.parts)
            consider(s, config);
    }
    return true;
}

static void try_bands(search *s, tw_config config) {
    const int64_t fixed = s->given.constraints->bands / config.k_split;
    const int64_t used = tw_ceil_div(s->given.model->analysis->entries.used, tw_ranges_of(&config));
    const bool direct = tw_format_of(config.kernel)->in_place;
    const int64_t most_rows = tw_most_band_rows(&config);
    if (direct && s->problem->k <= most_rows && s->cached && fixed <= 1 &&
        s->problem->b_order == TW_BY_ROWS && s->problem->input == config.kernel->types.b) {
        config.bands = 1;
        try_blocks(s, config);
    }
    /* Loads of single elements overlap so well that L2 serves them about as fast as L1. */
    const int64_t enough = s->cached && s->problem->n == 1
                               ? tw_blocking_bytes(s->target) / 2 / tw_element_bytes(&config)
                               : 0;
    const bool more = !fixed && s->in_turn && (!direct || !s->cached || config.kernel->sddmm);
    config.packed = true;
    config.bands = fixed ? fixed : tw_max(1, used / most_rows);
    do {
        if (config.bands > 1 && !s->in_turn)
            return;
        const int64_t widest = tw_widest_band(used, config.bands);
        if (widest <= most_rows && (!try_blocks(s, config) || widest <= enough))
            return;
        config.bands += tw_ceil_div(config.bands, 4);
    } while (more && used / config.bands >= FEWEST_BAND_ROWS);
}

/* Strips are as wide as registers allow, and then narrowed to divide a slice evenly. */
static void try_panels(search *s, tw_config config) {
    const tw_kernel *kernel = config.kernel;
    const int64_t n = tw_max(s->problem->n, 1), batch = tw_max(s->problem->batch, 1);
    const int64_t slices = config.n_split * config.passes, fixed = s->given.constraints->panel;
    config.grain = tw_slice_grain(s->target, s->problem->input, kernel->unit);
    const int64_t grains = batch * tw_ceil_div(n, config.grain);
    if (s->status != TW_OK || (s->status = tw_poll()) != TW_OK)
        return;
    if (slices > grains || config.passes * config.n_split * config.parts > TW_MOST_TASKS ||
        is_ruled_out(s, " n_split ", config.n_split) || is_ruled_out(s, " parts ", config.parts) ||
        is_ruled_out(s, " k_split ", config.k_split))
        return;
    s->extent = tw_estimate_extent(s->given.model->analysis, &config);
    int64_t across =
        tw_ceil_div(tw_min(n, tw_ceil_div(grains, slices) * config.grain), kernel->unit);
    if (fixed)
        across = tw_min(across, tw_ceil_div(fixed, kernel->unit));
    const int64_t strips = tw_ceil_div(across, kernel->units);
    config.strip = tw_ceil_div(across, strips) * kernel->unit;
    /* Slices are whole strips, unless that makes the widest of them wider. */
    const int64_t all_strips = batch * tw_ceil_div(n, config.strip);
    if (s->cached && slices <= all_strips &&
        (batch > 1 || slices == 1 ||
         tw_ceil_div(all_strips, slices) * config.strip <=
             tw_ceil_div(grains, slices) * config.grain))
        config.grain = config.strip;
    const int64_t most = fixed ? strips
                               : tw_min(strips, TW_WIDEST_PANEL_BYTES /
                                                    (config.strip * tw_accumulator_bytes(&config)));
    const int64_t least = fixed || !s->cached || kernel->sddmm
                              ? most
                              : tw_max(tw_format_of(kernel)->strips_at_once, 1);
    double narrower = INFINITY; /* a panel that loses to it ends the widening */
    for (int64_t wide = tw_min(least, most); wide < 2 * most; wide *= 2) {
        config.panel = tw_min(wide, most) * config.strip;
        s->least = INFINITY;
        if (!is_ruled_out(s, " panel ", config.panel))
            try_bands(s, config);
        if (s->least > fmax(narrower, tw_worth_proposing(s->planner)))
            return;
        narrower = s->least;
    }
}

static int64_t next_k_split(const search *s, int64_t k_split) {
    return s->given.constraints->k_split ? INT64_MAX
           : s->given.constraints->bands ? k_split + 1
           : s->cached                   ? 2 * k_split
                                         : k_split + tw_ceil_div(k_split, 8);
}

/* Unless they are asked for, strips are for masks that are quickly partitioned. On a core they are
 * also only for blocks: rows alone do better in ranges. */
static void try_strips(search *s, tw_config config, int64_t tiles) {
    const tw_constraints *constraints = s->given.constraints;
    const tw_analysis *analysis = s->given.model->analysis;
    const int64_t blocks = tw_blocks_of(analysis)->pattern->entries;
    const bool unasked = !constraints->strips && !constraints->k_split && constraints->bands <= 1 &&
                         blocks <= MOST_STRIP_BLOCKS && (!s->cached || analysis->side > 1);
    config.k_split = 1;
    config.parts = constraints->parts ? constraints->parts : tw_max(1, tw_min(tiles, blocks));
    if (constraints->strips == config.strips || (unasked && config.parts > 1))
        try_panels(s, config);
}

/* The ways to partition A over the `tiles` of a slice. */
static void try_partitionings(search *s, tw_config config, int64_t tiles) {
    const tw_constraints *constraints = s->given.constraints;
    const tw_reuse *blocks = tw_blocks_of(s->given.model->analysis);
    const int64_t bus = s->target->bus_tiles;
    if (constraints->parts > tw_max(tiles, 1))
        return;
    tiles = tiles < bus ? tw_max(tiles, 1) : tiles / bus * bus;
    if (config.strips) {
        try_strips(s, config, tiles);
        return;
    }
    if (!config.split_rows) {
        config.k_split = 1;
        config.parts = tw_max(1, tw_min(tiles, blocks->pattern->rows));
        if (constraints->k_split <= 1)
            try_panels(s, config);
        return;
    }
    const int64_t most = constraints->k_split ? constraints->k_split
                         : constraints->bands ? constraints->bands
                                              : tw_min(MOST_K_SPLIT, blocks->used);
    for (config.k_split = tw_max(constraints->k_split, 1); config.k_split <= tw_min(most, tiles);
         config.k_split = next_k_split(s, config.k_split)) {
        config.parts = tw_max(config.k_split, tw_min(tiles, blocks->pattern->entries));
        /* On a core, it is worth cutting rows only where one is much of a part. */
        const bool heavy = 4 * blocks->longest_row > blocks->pattern->entries / config.parts;
        if (config.parts > 1 && constraints->bands % config.k_split == 0 &&
            (config.k_split > 1 || heavy || !s->cached))
            try_panels(s, config);
    }
}

/* On all the tiles, on half of them and so on, since a small job is done before a team wakes. */
static void try_splits(search *s, const tw_kernel *kernel, bool split_rows) {
    const int64_t fixed = s->given.constraints->n_split;
    tw_config config = {.kernel = kernel,
                        .split_rows = split_rows,
                        .long_sums = s->problem->int8 == TW_INT8_LONG,
                        .any_width = s->given.any_width,
                        .strips = s->given.strips,
                        .passes = tw_max(s->given.constraints->passes, 1)};
    for (int64_t tiles = s->target->tiles; tiles > 0; tiles /= 2) {
        if (fixed) {
            config.n_split = fixed;
            try_partitionings(s, config, s->given.any_width ? 1 : tiles / fixed);
        }
        /* The most slices for each number of tiles a slice. */
        for (int64_t slices = 1; !fixed && slices <= tiles; slices = config.n_split + 1) {
            config.n_split = tiles / (tiles / slices);
            try_partitionings(s, config, tiles / slices);
        }
    }
}

/* Where the target's own figures price the work, any kernel may stand in for the tile's. */
bool tw_is_eligible(const tw_product_model *model, const tw_constraints *constraints,
                    const tw_kernel *kernel) {
    if (kernel->run != tw_max(model->analysis->run, 1))
        return false;
    if (*constraints->kernel.text)
        return tw_allows_kernel(constraints, kernel);
    if (kernel->int8)
        return kernel->int8 == tw_best_int8_set(model->target->features);
    if (!tw_prices_instructions(model->target))
        return tw_format_of(kernel)->unpadded && kernel->set->isa == model->target->isa;
    const int64_t columns =
        model->problem->n / (tw_max(constraints->n_split, 1) * tw_max(constraints->passes, 1));
    return tw_format_of(kernel)->applies(kernel, model->analysis, model->target->isa, columns);
}

static void try_kernels(search *s, bool split_rows) {
    const tw_product_model *model = s->given.model;
    const tw_kernel_query query = tw_kernels_for(s->target, s->problem, model->product->sampled);
    const tw_kernel *kernel, *const *excluded = s->given.excluded->items;
    for (s->kernel = 0; (kernel = tw_kernel_at(&query, s->kernel)); s->kernel++) {
        bool wanted =
            tw_is_eligible(model, s->given.constraints, kernel) &&
            !(s->given.in_order && (tw_format_of(kernel)->out_of_order || kernel->terms > 1)) &&
            (!s->planner->finding || strstr(s->planner->finding, tw_name_kernel(kernel).text));
        for (int64_t i = 0; i < s->given.excluded->count; i++)
            wanted &= excluded[i] != kernel;
        if (wanted)
            try_splits(s, kernel, split_rows);
    }
}

static void try_kinds(search *s) {
    if (!s->given.strips)
        try_kernels(s, false);
    if (!s->given.model->analysis->order && !s->given.in_order && !s->problem->int8)
        try_kernels(s, true);
}

tw_status tw_propose_configs(tw_planner *p, const tw_product_search *given) {
    const bool cached = tw_has_caches(p->target);
    search s = {p, *given, given->model->problem, p->target, cached, .in_turn = cached};
    try_kinds(&s);
    /* With scratchpads each band has its own tiles, unless there are too few for that. */
    if (!s.in_turn && isinf(p->least_cycles)) {
        s.in_turn = true;
        try_kinds(&s);
    }
    return s.status;
}

int tw_compare_configs(const tw_candidate *a, const tw_candidate *b) {
    int64_t keys[2][7];
    for (int i = 0; i < 2; i++) {
        const tw_product_candidate *c = (const tw_product_candidate *)(i ? b : a);
        const tw_config *x = &c->config;
        const int64_t key[] = {x->n_split * x->parts,
                               x->n_split,
                               8 * x->k_split + (x->split_rows ? 4 : 0) + x->strips,
                               2 * x->bands + x->packed,
                               x->panel,
                               x->block_rows,
                               c->kernel};
        memcpy(keys[i], key, sizeof key);
    }
    for (int i = 0; i < TW_COUNT_OF(keys[0]); i++)
        if (keys[0][i] != keys[1][i])
            return keys[0][i] < keys[1][i] ? -1 : 1;
    return 0;
}
