/* Every kernel meets every split over the tiles, and then panels, bands and blocks in geometric
 * steps. An estimate takes constant time, so only the winner is laid out. */
#include "matmul/search.h"

#include <stdio.h>
#include <string.h>

enum {
    WIDEST_PANEL_BYTES = 2048, /* bounds the scratch, whatever n is */
    FEWEST_BAND_ROWS = 32,
    BLOCK_HALVINGS = 2,
    LOCAL_BLOCK_GROUPS = 256, /* with one band: enough to sort, and few enough to keep locality */
    SMALL_PLAN_BYTES = 4096   /* always allowed */
};

/* Wider bands may share fewer loads, so a few more instructions than the best prove nothing. */
static const double HOPELESS = 1.1;

/* Of a tile without caches: estimates are rough, and the operands lie there too. */
static const double MEMORY_PROPORTION = 0.6;

typedef struct {
    const tw_matmul_model *model;
    const tw_pins *pins;
    double most_bytes;
    tw_choice best;
    double least_cycles;
} search;

static int64_t widest_slice(const search *s, const tw_choice *choice) {
    return choice->strip * tw_ceil_div(tw_ceil_div(tw_max(s->model->problem->n, 1), choice->strip),
                                       choice->n_split);
}

static bool fits_a_tile(const search *s, const tw_choice *choice, const tw_work *work) {
    const tw_target *target = s->model->target;
    const int64_t band = tw_widest_band(s->model->profile->used, choice->bands);
    return tw_has_caches(target) ||
           tw_stream_bytes(choice, work) + (double)tw_scratch_bytes(choice, band) <=
               MEMORY_PROPORTION * (double)tw_tile_bytes(target);
}

/* False if the instructions alone are hopeless, as they then are with more bands. */
static bool consider(search *s, const tw_choice *choice) {
    const tw_target *target = s->model->target;
    const tw_work work = tw_estimate_work(s->model->profile, choice);
    if (tw_stream_bytes(choice, &work) * (double)choice->parts > s->most_bytes &&
        choice->kernel->family != TW_DIRECT)
        return true;
    const int64_t tasks = choice->n_split * choice->parts;
    if (!fits_a_tile(s, choice, &work))
        return true;
    const double turns = (double)tw_ceil_div(tasks, target->tiles);
    const double barrier = tasks > 1 && target->tiles > 1 ? target->barrier_cycles : 0;
    const double limit = HOPELESS * (s->least_cycles - barrier) / turns;
    const tw_cycles price = tw_price_work(s->model, choice, &work, widest_slice(s, choice), limit);
    const double cycles = tw_total(price) * turns + barrier;
    if (cycles < s->least_cycles) {
        s->best = *choice;
        s->least_cycles = cycles;
    }
    return price.compute <= limit || price.exchange > 0;
}

/* Between bands, sums wait in the second level, beside the band and the stream. */
static bool try_blocks(search *s, tw_choice choice) {
    const tw_target *target = s->model->target;
    const int64_t m = tw_max(s->model->problem->m, 1),
                  panel_bytes = choice.panel * tw_element_bytes(&choice);
    int64_t rows =
        tw_min((tw_has_caches(target) ? target->level[1].bytes / 2 : tw_tile_bytes(target) / 4) /
                   panel_bytes,
               TW_MOST_BLOCK_ROWS);
    choice.sorted = tw_sorting_pays(s->model, &choice);
    if (choice.bands == 1 && choice.sorted)
        rows = tw_min(rows, (int64_t)LOCAL_BLOCK_GROUPS * choice.kernel->rows);
    choice.block_rows = s->pins->block_rows ? s->pins->block_rows
                                            : tw_round_up(tw_max(tw_min(rows, m), 1), TW_GRAIN);
    if (!consider(s, &choice))
        return false;
    for (int i = 0; i < BLOCK_HALVINGS && choice.bands > 1 && !s->pins->block_rows; i++) {
        rows /= 2;
        choice.block_rows = tw_round_up(tw_max(rows, 1), TW_GRAIN);
        if (choice.block_rows < m / choice.parts)
            consider(s, &choice);
    }
    return true;
}

static void try_bands(search *s, tw_choice choice) {
    const int64_t used = s->model->profile->used, pinned = s->pins->bands;
    if (choice.kernel->family == TW_DIRECT) {
        choice.bands = 1;
        choice.packed =
            s->model->problem->b_order != TW_BY_ROWS || !tw_has_caches(s->model->target);
        if (pinned <= 1)
            try_blocks(s, choice);
        return;
    }
    /* The row of zeros after a band needs an index too. */
    const int64_t most_rows = UINT16_MAX / tw_index_step(&choice);
    choice.packed = true;
    choice.bands = pinned ? pinned : tw_max(1, used / most_rows);
    do {
        if (tw_widest_band(used, choice.bands) <= most_rows && !try_blocks(s, choice))
            return;
        choice.bands += tw_ceil_div(choice.bands, 4);
    } while (!pinned && used / choice.bands >= FEWEST_BAND_ROWS);
}

/* Strips are as wide as registers allow, and then narrowed to divide a slice evenly. */
static void try_panels(search *s, tw_choice choice) {
    const tw_kernel *kernel = choice.kernel;
    const int64_t units = tw_ceil_div(tw_max(s->model->problem->n, 1), kernel->unit);
    if (choice.n_split > units)
        return;
    int64_t across = tw_ceil_div(units, choice.n_split);
    if (s->pins->panel)
        across = tw_min(across, tw_ceil_div(s->pins->panel, kernel->unit));
    const int64_t strips = tw_ceil_div(across, kernel->units);
    choice.strip = tw_ceil_div(across, strips) * kernel->unit;
    if (s->pins->panel) {
        choice.panel = strips * choice.strip;
        try_bands(s, choice);
        return;
    }
    const int64_t most =
        tw_min(strips, WIDEST_PANEL_BYTES / (choice.strip * tw_element_bytes(&choice)));
    for (int64_t wide = 1; wide < 2 * most; wide *= 2) {
        choice.panel = tw_min(wide, most) * choice.strip;
        try_bands(s, choice);
    }
}

/* On all the tiles, on half of them and so on, since a small job is done before a team wakes. */
static void try_splits(search *s, const tw_kernel *kernel) {
    const int64_t pinned = s->pins->n_split;
    for (int64_t tiles = s->model->target->tiles; tiles > 0; tiles /= 2) {
        for (int64_t slices = pinned ? pinned : 1; slices <= (pinned ? pinned : tiles); slices++) {
            int64_t parts = tw_max(1, tw_min(tiles / slices, s->model->problem->m));
            if (pinned || tiles / (tiles / slices) == slices)
                try_panels(s, (tw_choice){.kernel = kernel, .n_split = slices, .parts = parts});
        }
    }
}

/* To its name, or to its first words. */
static bool answers_to(const tw_kernel *kernel, const tw_kernel_name *name) {
    const tw_kernel_name own = tw_name_kernel(kernel);
    const size_t length = strlen(name->text);
    return !length || (strncmp(own.text, name->text, length) == 0 && strchr("-", own.text[length]));
}

static tw_status refuse_pins(const search *s) {
    const tw_pins *pins = s->pins;
    const tw_kernel *kernel;
    char names[TW_MESSAGE_BYTES / 2] = "";
    for (int i = 0; (kernel = tw_kernel_at(s->model->target->isa, s->model->problem->dtype, i));
         i++) {
        if (answers_to(kernel, &pins->kernel) && !tw_has_caches(s->model->target))
            return TW_FAIL(TW_ERROR_VALUE,
                           "no plan has the options given and fits the %" PRId64
                           " bytes of a tile of %s: "
                           "pin less, or raise the target's memory or tiles",
                           tw_tile_bytes(s->model->target), s->model->target->name);
        if (answers_to(kernel, &pins->kernel))
            return TW_FAIL(TW_ERROR_VALUE,
                           "no plan has kernel=%s, n_split=%" PRId64 " and bands=%" PRId64
                           " (0 is any): a slice needs a whole vector, a packed band of B at most "
                           "512 KiB, and the direct kernel one band",
                           *pins->kernel.text ? pins->kernel.text : "any", pins->n_split,
                           pins->bands);
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, ", %s", tw_name_kernel(kernel).text);
    }
    return TW_FAIL(TW_ERROR_VALUE, "there is no kernel \"%s\": use sparse, direct, dense%s",
                   pins->kernel.text, names);
}

tw_status tw_search(const tw_matmul_model *model, const tw_pins *pins, tw_layout *layout) {
    /* Twice the matrix in CSR form with 32-bit indices, unless the caller insists on a kernel. */
    const tw_pattern *pattern = model->profile->pattern;
    const double csr_bytes =
        (double)pattern->entries * (double)(4 + tw_dtype_size(model->problem->dtype)) +
        4 * (double)(pattern->rows + 1);
    const bool bounded =
        tw_has_caches(model->target) && !*pins->kernel.text && pins->bands <= 1 && !pins->n_split;
    const double most_bytes = bounded ? fmax(2 * csr_bytes, SMALL_PLAN_BYTES) : INFINITY;

    for (uint64_t too_large = 0;;) {
        search s = {model, pins, most_bytes, {0}, INFINITY};
        const tw_kernel *kernel;
        int winner = 0;
        for (int i = 0; (kernel = tw_kernel_at(model->target->isa, model->problem->dtype, i));
             i++) {
            if (!(too_large >> i & 1) && answers_to(kernel, &pins->kernel))
                try_splits(&s, kernel);
            winner = s.best.kernel == kernel ? i : winner;
        }
        if (!s.best.kernel)
            return refuse_pins(&s);
        s.best.prefetch = tw_prefetching_pays(model, &s.best);
        TW_TRY(tw_lay_out(model->profile, &s.best, layout));
        /* The direct family has no padding, and is the last resort. */
        if (s.best.kernel->family == TW_DIRECT ||
            (double)(tw_layout_bytes(layout) + tw_layout_value_bytes(layout)) <= most_bytes)
            return TW_OK;
        tw_clear_layout(layout);
        too_large |= 1ULL << winner;
    }
}

static tw_status check_pin(const char *name, int64_t value, int64_t most) {
    if (value < 0 || value > tw_max(most, 1))
        return TW_FAIL(TW_ERROR_VALUE, "%s is %" PRId64 ", but this product allows 1 to %" PRId64,
                       name, value, tw_max(most, 1));
    return TW_OK;
}

tw_status tw_take_pins(const tw_matmul_options *options, const tw_matmul_problem *problem,
                       tw_pins *pins) {
    *pins = (tw_pins){{""}, options->n_split, options->bands, options->panel, options->block_rows};
    if (options->kernel)
        snprintf(pins->kernel.text, sizeof pins->kernel.text, "%s", options->kernel);
    TW_TRY(check_pin("n_split", pins->n_split, tw_min(problem->n, UINT16_MAX)));
    TW_TRY(check_pin("bands", pins->bands, problem->k));
    TW_TRY(check_pin("panel", pins->panel, UINT16_MAX));
    return check_pin("block_rows", pins->block_rows, TW_MOST_BLOCK_ROWS);
}
