/* Every kernel meets every split over the tiles, and then panels, bands and blocks in geometric
 * steps. An estimate takes constant time. A tile without caches has no use for the last three: it
 * holds its whole share, in as few passes as fit. */
#include "matmul/search.h"

#include <string.h>

#include "matmul/panels.h"
#include "matmul/room.h"

enum {
    FEWEST_BAND_ROWS = 32,
    BLOCK_HALVINGS = 2,
    LOCAL_BLOCK_GROUPS = 256, /* with one band: enough to sort, and few enough to keep locality */
    UNCACHED_BLOCK_ROWS = 4096,
    MOST_K_SPLIT = 256,
    MOST_STRIP_BLOCKS = 1 << 16,
    MOST_NARROW_COLUMNS = 48 /* beyond, whole vectors waste too little to be beaten */
};

/* Wider bands may share fewer loads, so a few more instructions than the best prove nothing. */
static const double HOPELESS = 1.1;

typedef struct {
    tw_search given;
    const tw_matmul_problem *problem;
    const tw_target *target;
    bool cached;
    bool in_turn; /* whether a tile may take several bands */
    int kernel;   /* at hand, */
    tw_work hand; /* and what its parts are dealt */
    tw_array *candidates;
    double least_cycles;
    bool out_of_memory;
} search;

static void keep(search *s, tw_candidate candidate, const tw_work *work) {
    candidate.peak_bytes = tw_peak_bytes(s->given.model, &candidate.choice, work);
    candidate.choice.prefetch = tw_prefetching_pays(s->given.model, &candidate.choice);
    candidate.kernel = s->kernel;
    tw_candidate *kept = tw_array_extend(s->candidates, 1, sizeof *kept);
    if (kept)
        *kept = candidate;
    s->out_of_memory |= !kept;
}

/* False if the instructions alone are hopeless, as they then are with more bands. */
static bool consider(search *s, tw_choice choice) {
    const tw_matmul_model *model = s->given.model;
    const tw_work work = tw_estimate_work(model->survey, &choice, s->hand);
    if (tw_stream_bytes(&choice, &work) * (double)choice.parts > s->given.most_plan_bytes &&
        choice.kernel->family != TW_DIRECT)
        return true;
    if (!s->given.pins->passes)
        tw_fit_passes(model, &choice, &work);
    const int64_t tasks = choice.n_split * choice.parts;
    const double turns = (double)tw_ceil_div(tasks, s->target->tiles),
                 passes = (double)choice.passes;
    const tw_matmul_task task = tw_widest_task(model, &choice, &work);
    const double addings = !model->product->adds(model, &choice, NULL) ? 0
                           : model->product->sampled                   ? 1
                                                                       : passes;

    tw_candidate c = {.choice = choice, .overfill = tw_overfill(model, &choice, &work)};
    if (tasks > 1 && s->target->tiles > 1)
        c.cost.barriers = (passes + addings) * s->target->barrier_cycles;
    if (addings > 0) {
        const tw_breakdown adding = model->product->price_adding(model, &task);
        tw_add_cost(&c.cost, &adding, addings * turns);
    }
    const double most = s->given.slack * s->least_cycles;
    const double limit = HOPELESS * (most - tw_total(tw_cycles_of(&c.cost))) / (passes * turns);
    tw_breakdown multiplying = tw_price_multiplying(model, &task, limit);
    multiplying.fetch_values /= s->cached || model->product->sampled ? 1 : passes;
    tw_add_cost(&c.cost, &multiplying, passes * turns);
    c.cycles = tw_total(tw_cycles_of(&c.cost));
    if (c.cycles <= most)
        keep(s, c, &work);
    if (c.overfill <= 1)
        s->least_cycles = fmin(s->least_cycles, c.cycles);
    return multiplying.kernel <= limit || multiplying.fetch_b > 0;
}

/* Between bands, sums wait in the second level, beside the band and the stream. */
static bool try_blocks(search *s, tw_choice choice) {
    const int64_t pinned = s->given.pins->block_rows, m = tw_max(s->problem->m, 1);
    int64_t rows = UNCACHED_BLOCK_ROWS;
    if (s->cached)
        rows = tw_min(s->target->level[1].bytes / 2 / (choice.panel * tw_element_bytes(&choice)),
                      TW_MOST_BLOCK_ROWS);
    choice.sorted = tw_sorting_pays(s->given.model, &choice);
    if (choice.bands == 1 && choice.sorted)
        rows = tw_min(rows, (int64_t)LOCAL_BLOCK_GROUPS * choice.kernel->rows);
    choice.block_rows = pinned ? pinned : tw_round_up(tw_max(tw_min(rows, m), 1), TW_GRAIN);
    if (!consider(s, choice))
        return false;
    for (int i = 0; i < BLOCK_HALVINGS && choice.bands > 1 && s->cached && !pinned; i++) {
        rows /= 2;
        choice.block_rows = tw_round_up(tw_max(rows, 1), TW_GRAIN);
        if (choice.block_rows < m * tw_ranges_of(&choice) / choice.parts)
            consider(s, choice);
    }
    return true;
}

static void try_bands(search *s, tw_choice choice) {
    const int64_t pinned = s->given.pins->bands / choice.k_split;
    const int64_t used = tw_ceil_div(s->given.model->survey->entries.used, tw_ranges_of(&choice));
    const bool direct = choice.kernel->family == TW_DIRECT;
    if (direct && s->cached && pinned <= 1 && s->problem->b_order == TW_BY_ROWS &&
        s->problem->input == choice.kernel->set->dtype) {
        choice.bands = 1;
        try_blocks(s, choice);
    }
    const int64_t most_rows = tw_most_band_rows(&choice);
    const bool more = !pinned && s->in_turn && (!direct || !s->cached || choice.kernel->samples);
    choice.packed = true;
    choice.bands = pinned ? pinned : tw_max(1, used / most_rows);
    do {
        if (choice.bands > 1 && !s->in_turn)
            return;
        if (tw_widest_band(used, choice.bands) <= most_rows && !try_blocks(s, choice))
            return;
        choice.bands += tw_ceil_div(choice.bands, 4);
    } while (more && used / choice.bands >= FEWEST_BAND_ROWS);
}

/* Strips are as wide as registers allow, and then narrowed to divide a slice evenly. */
static void try_panels(search *s, tw_choice choice) {
    const tw_kernel *kernel = choice.kernel;
    const int64_t n = tw_max(s->problem->n, 1), batch = tw_max(s->problem->batch, 1);
    const int64_t slices = choice.n_split * choice.passes, pinned = s->given.pins->panel;
    choice.grain = s->cached ? kernel->unit
                             : s->target->slice_bytes / (int64_t)tw_dtype_size(s->problem->input);
    const int64_t grains = batch * tw_ceil_div(n, choice.grain);
    if (slices > grains || choice.passes * choice.n_split * choice.parts > TW_MOST_TASKS)
        return;
    s->hand = tw_estimate_hand(s->given.model->survey, &choice);
    int64_t across =
        tw_ceil_div(tw_min(n, tw_ceil_div(grains, slices) * choice.grain), kernel->unit);
    if (pinned)
        across = tw_min(across, tw_ceil_div(pinned, kernel->unit));
    const int64_t strips = tw_ceil_div(across, kernel->units);
    choice.strip = tw_ceil_div(across, strips) * kernel->unit;
    if (s->cached && slices <= batch * tw_ceil_div(n, choice.strip))
        choice.grain = choice.strip;
    const int64_t most =
        pinned ? strips
               : tw_min(strips, TW_WIDEST_PANEL_BYTES / (choice.strip * tw_element_bytes(&choice)));
    const int64_t least = pinned || !s->cached || kernel->samples ? most
                          : kernel->window                        ? TW_WINDOW_COLUMNS
                                                                  : 1;
    for (int64_t wide = tw_min(least, most); wide < 2 * most; wide *= 2) {
        choice.panel = tw_min(wide, most) * choice.strip;
        try_bands(s, choice);
    }
}

static int64_t next_k_split(const search *s, int64_t k_split) {
    return s->given.pins->k_split ? INT64_MAX
           : s->given.pins->bands ? k_split + 1
           : s->cached            ? 2 * k_split
                                  : k_split + tw_ceil_div(k_split, 8);
}

/* Unless they are asked for, strips are for masks that are quickly partitioned. On a core they are
 * also only for blocks: rows alone do better in ranges. */
static void try_strips(search *s, tw_choice choice, int64_t tiles) {
    const tw_pins *pins = s->given.pins;
    const tw_survey *survey = s->given.model->survey;
    const int64_t blocks = tw_blocks_of(survey)->pattern->entries;
    const bool unasked = !pins->strips && !pins->k_split && pins->bands <= 1 &&
                         blocks <= MOST_STRIP_BLOCKS && (!s->cached || survey->side > 1);
    choice.k_split = 1;
    choice.parts = pins->parts ? pins->parts : tw_max(1, tw_min(tiles, blocks));
    for (choice.strips = TW_ROW_STRIPS; choice.strips <= TW_COLUMN_STRIPS; choice.strips++)
        if (pins->strips == choice.strips || (unasked && choice.parts > 1))
            try_panels(s, choice);
}

/* The ways to deal A to the `tiles` of a slice. */
static void try_deals(search *s, tw_choice choice, int64_t tiles, bool straddle) {
    const tw_pins *pins = s->given.pins;
    const tw_profile *blocks = tw_blocks_of(s->given.model->survey);
    const int64_t bus = s->target->bus_tiles;
    if (pins->parts > tw_max(tiles, 1))
        return;
    tiles = tiles < bus ? tw_max(tiles, 1) : tiles / bus * bus;
    choice.straddle = straddle;
    if (straddle)
        try_strips(s, choice, tiles);
    if (tw_pins_strips(pins))
        return;
    if (!straddle) {
        choice.k_split = 1;
        choice.parts = tw_max(1, tw_min(tiles, blocks->pattern->rows));
        if (pins->k_split <= 1)
            try_panels(s, choice);
        return;
    }
    const int64_t most = pins->k_split ? pins->k_split
                         : pins->bands ? pins->bands
                                       : tw_min(MOST_K_SPLIT, blocks->used);
    for (choice.k_split = tw_max(pins->k_split, 1); choice.k_split <= tw_min(most, tiles);
         choice.k_split = next_k_split(s, choice.k_split)) {
        choice.parts = tw_max(choice.k_split, tw_min(tiles, blocks->pattern->entries));
        /* On a core, it is worth cutting rows only where one is much of a part. */
        const bool heavy = 4 * blocks->longest_row > blocks->pattern->entries / choice.parts;
        if (choice.parts > 1 && pins->bands % choice.k_split == 0 &&
            (choice.k_split > 1 || heavy || !s->cached))
            try_panels(s, choice);
    }
}

/* On all the tiles, on half of them and so on, since a small job is done before a team wakes. */
static void try_splits(search *s, const tw_kernel *kernel, bool straddle) {
    const int64_t pinned = s->given.pins->n_split;
    tw_choice choice = {.kernel = kernel, .passes = tw_max(s->given.pins->passes, 1)};
    for (int64_t tiles = s->target->tiles; tiles > 0; tiles /= 2) {
        if (pinned) {
            choice.n_split = pinned;
            try_deals(s, choice, tiles / pinned, straddle);
        }
        /* The most slices for each number of tiles a slice. */
        for (int64_t slices = 1; !pinned && slices <= tiles; slices = choice.n_split + 1) {
            choice.n_split = tiles / (tiles / slices);
            try_deals(s, choice, tiles / slices, straddle);
        }
    }
}

/* Where the target's own figures price the work, any kernel may stand in for the tile's. */
bool tw_is_eligible(const tw_matmul_model *model, const tw_pins *pins, const tw_kernel *kernel) {
    if (*pins->kernel.text)
        return tw_is_pinned_kernel(pins, kernel);
    if (!tw_is_core(model->target))
        return kernel->family == TW_DIRECT && kernel->set->isa == model->target->isa;
    const int64_t columns =
        model->problem->n / (tw_max(pins->n_split, 1) * tw_max(pins->passes, 1));
    const bool needs_short_vectors = kernel->narrow || kernel->set->isa != model->target->isa;
    return kernel->side <= model->survey->height &&
           (!needs_short_vectors || (kernel->samples && kernel->family == TW_DENSE) ||
            columns <= MOST_NARROW_COLUMNS);
}

static void try_kernels(search *s) {
    const tw_kernel *kernel;
    const tw_dtype dtype = tw_working_type(s->problem);
    const tw_matmul_model *model = s->given.model;
    for (int straddle = 0; straddle < (model->survey->order ? 1 : 2); straddle++)
        for (s->kernel = 0;
             (kernel = tw_kernel_at(s->target->isa, dtype, model->product->sampled, s->kernel));
             s->kernel++)
            if (!(s->given.banned >> s->kernel & 1) &&
                tw_is_eligible(s->given.model, s->given.pins, kernel))
                try_splits(s, kernel, straddle);
}

/* Equal costs go by tiles, and then by the rest of the choice, so that repeats come together. */
static int by_merit(const void *first, const void *second) {
    double keys[2][9];
    for (int i = 0; i < 2; i++) {
        const tw_candidate *c = i ? second : first;
        const tw_choice *x = &c->choice;
        const double key[] = {fmax(c->overfill, 1),
                              c->cycles,
                              (double)(x->n_split * x->parts),
                              (double)x->n_split,
                              (double)x->k_split + x->straddle / 2.0 + (int)x->strips / 8.0,
                              (double)x->bands + x->packed / 2.0,
                              (double)x->panel,
                              (double)x->block_rows,
                              (double)c->kernel};
        memcpy(keys[i], key, sizeof key);
    }
    for (int i = 0; i < TW_COUNT_OF(keys[0]); i++)
        if (keys[0][i] != keys[1][i])
            return keys[0][i] < keys[1][i] ? -1 : 1;
    return 0;
}

/* Different numbers of tiles give the same cut of a small matrix. */
static void sort_without_repeats(tw_array *candidates) {
    tw_candidate *list = candidates->items;
    qsort(list, (size_t)candidates->count, sizeof *list, by_merit);
    int64_t kept = 1;
    for (int64_t i = 1; i < candidates->count; i++)
        if (by_merit(&list[kept - 1], &list[i]))
            list[kept++] = list[i];
    candidates->count = kept;
}

tw_status tw_find_candidates(const tw_search *given, tw_array *candidates) {
    const tw_target *target = given->model->target;
    const bool cached = tw_has_caches(target);
    search s = {.given = *given,
                .problem = given->model->problem,
                .target = target,
                .cached = cached,
                .in_turn = cached,
                .candidates = candidates,
                .least_cycles = INFINITY};
    try_kernels(&s);
    /* Without caches each band has its own tiles, unless there are too few for that. */
    if (!cached && isinf(s.least_cycles)) {
        s.in_turn = true;
        candidates->count = 0;
        try_kernels(&s);
    }
    if (s.out_of_memory)
        return TW_ERROR_MEMORY;
    if (candidates->count)
        sort_without_repeats(candidates);
    return TW_OK;
}
