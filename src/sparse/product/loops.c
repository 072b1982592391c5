#include "sparse/product/loops.h"

#include "kernel/bf16/widening.h"
#include "plan/executor.h"

/* SpMM's slots are as wide as was planned, so a wider call with partial results takes several runs.
 */
tw_status tw_run_product(const tw_product_schedule *s, tw_product_call *call,
                         const tw_run_options *run) {
    const int64_t grain = s->layout.config.grain;
    const tw_product_problem *planned = &s->key.problem;
    if (!planned->m || !call->n || !call->batch)
        return TW_OK;
    const int64_t all = tw_batch_columns(grain, call->n, call->batch);
    const int64_t most = s->combines && !s->product->sampled
                             ? tw_max(1, tw_batch_columns(grain, planned->n, planned->batch))
                             : all;
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    tw_check sum = {0}, *check = options.check;
    for (call->first = 0; call->first < all; call->first += most) {
        call->columns = tw_min(most, all - call->first);
        TW_TRY(tw_execute(&s->schedule, call, run));
        if (check)
            *check = sum = (tw_check){check->tile_bytes, sum.exchange_bytes + check->exchange_bytes,
                                      tw_max(sum.peak_tile_bytes, check->peak_tile_bytes)};
    }
    return TW_OK;
}

tw_loop tw_begin_task(tw_tile *tile, int64_t task) {
    const tw_product_schedule *s = tw_as_product(tile->schedule);
    const tw_layout *layout = &s->layout;
    const tw_config *config = &layout->config;
    const tw_product_call *call = tile->call;
    /* Few enough for 32 bits, whose division is the quicker. */
    const uint32_t parts = (uint32_t)config->parts, n_split = (uint32_t)config->n_split;
    const uint32_t line = (uint32_t)task / parts, stage = line / n_split,
                   part = (uint32_t)task % parts;
    const bool each_pass_combines = s->combines && !s->product->sampled;
    const int64_t pass = tw_min(stage >> each_pass_combines, config->passes - 1);
    const int64_t slice = pass * config->n_split + line % n_split,
                  element = tw_element_bytes(config);
    return (tw_loop){
        .tile = tile,
        .s = s,
        .layout = layout,
        .call = call,
        .part = &layout->parts[part],
        .part_number = part,
        .slice = slice,
        .combining = each_pass_combines ? stage % 2 : stage == config->passes,
        .panel = {.begin = call->first + tw_slice_begin(config, call->columns, slice),
                  .end = call->first + tw_slice_begin(config, call->columns, slice + 1)},
        .accumulators = tile->scratch + tw_packed_bytes(config, layout->widest_band),
        .reference = !config->packed && call->b_column != element,
        .b = {.strip = config->strip,
              .row_stride = config->packed ? tw_packed_row_bytes(config) : call->b_row,
              .column_stride = config->packed ? element : call->b_column,
              .strip_stride = config->packed ? tw_packed_strip_bytes(config, layout->widest_band)
                                             : config->strip * call->b_column}};
}

static void enter_panel(tw_loop *p) {
    const tw_product_call *call = p->call;
    p->b.columns = p->panel.columns;
    /* An empty B may be NULL, which takes no offset. */
    p->b_origin = call->b->data
                      ? (const char *)call->b->data + tw_panel_offset(p, call->b, call->b_column)
                      : p->tile->scratch;
    p->b.data = p->layout->config.packed ? p->tile->scratch : p->b_origin;
    p->packed_band = -1;
    p->stream_bytes = 0;
}

/* A last strip of a vector or two would wait on its FMAs' latency, and cost most of a whole one. So
 * the panel before it gives up some columns. */
static int64_t next_width(const tw_config *config, int64_t left) {
    const int64_t line = TW_CACHE_LINE / tw_accumulator_bytes(config), last = left % config->strip;
    const int64_t unit = config->kernel->unit,
                  given = config->strip % line ? unit : tw_max(unit, line);
    const bool yields =
        left <= 2 * config->panel && 0 < last && last <= given && 3 * given <= config->strip;
    return left <= config->panel ? left : config->panel - yields * given;
}

bool tw_next_panel(tw_loop *p) {
    const tw_config *config = &p->layout->config;
    const tw_product_call *call = p->call;
    tw_panel *panel = &p->panel;
    int64_t at = panel->column = panel->begin + panel->offset + panel->columns;
    if (call->batch > 1) {
        const int64_t width = tw_round_up(call->n, config->grain);
        panel->item = (at + width - call->n) / width;
        at = tw_max(at, panel->item * width);
        panel->column = at - panel->item * width;
    }
    if (at >= panel->end)
        return false;
    panel->offset = at - panel->begin;
    panel->columns = next_width(config, tw_min(call->n - panel->column, panel->end - at));
    enter_panel(p);
    return true;
}

/* An item's panels are cut evenly, as a last one of a single vector would cost half a whole one. */
static void take_share(tw_loop *p, int64_t blocks,
                       void (*take)(tw_loop *p, const tw_block *block)) {
    const tw_config *config = &p->layout->config;
    const int64_t n = p->call->n, panels = tw_ceil_div(n, config->panel);
    const int64_t grain = config->panel == config->strip ? config->kernel->unit : config->strip;
    const int64_t units = p->call->batch * panels * blocks;
    const int64_t first = tw_share(units, config->n_split, p->slice),
                  count = tw_share(units, config->n_split, p->slice + 1) - first;
    for (int64_t done = -1, entered = -1; (done = tw_next_unit(p->tile, done)) < count;) {
        const int64_t panel = (first + done) / blocks;
        if (panel != entered) {
            p->panel = (tw_panel){.item = panel / panels,
                                  .column = tw_cut(n, grain, panels, panel % panels)};
            p->panel.columns = tw_cut(n, grain, panels, panel % panels + 1) - p->panel.column;
            p->columns += p->panel.columns;
            enter_panel(p);
            entered = panel;
        }
        take(p, tw_block_at(p->layout, (first + done) % blocks));
    }
}

/* The unit of work stealing is a block of a panel. */
void tw_for_each_block(tw_loop *p, void (*take)(tw_loop *p, const tw_block *block)) {
    const int64_t blocks = p->part[1].first_block - p->part->first_block;
    if (p->layout->config.any_width) {
        take_share(p, blocks, take);
        return;
    }
    int64_t unit = tw_next_unit(p->tile, -1);
    for (int64_t first_unit = 0; tw_next_panel(p); first_unit += blocks) {
        for (; unit < first_unit + blocks; unit = tw_next_unit(p->tile, unit))
            take(p, tw_block_at(p->layout, p->part->first_block + unit - first_unit));
        p->columns += p->panel.columns;
    }
}

void tw_pack_rows(const tw_loop *p, const int32_t *rows, int64_t count, int64_t column,
                  int64_t columns, char *to) {
    const tw_config *config = &p->layout->config;
    const tw_pack_args packing = {.b = p->b_origin + column * p->call->b_column,
                                  .dtype = p->call->b->dtype,
                                  .b_row = p->call->b_row,
                                  .b_column = p->call->b_column,
                                  .b_rows = p->s->key.problem.k,
                                  .rows = rows,
                                  .count = count,
                                  .columns = columns,
                                  .strip = config->strip,
                                  .to = to,
                                  .to_strip = p->b.strip_stride,
                                  .cold = p->call->cold};
    if (p->call->patches)
        config->kernel->set->pack_patches(&packing, p->call->patches, p->panel.column + column);
    else
        config->kernel->set->pack(&packing);
}

static char *place_of_band(const tw_loop *p, int64_t band) {
    const tw_config *config = &p->layout->config;
    return p->tile->scratch +
           (config->keeps_bands ? band * tw_packed_band_bytes(config, p->layout->widest_band) : 0);
}

/* Where bands are kept, one that needs another kernel sends the whole panel there. */
static void pack_band(tw_loop *p, int64_t band) {
    const tw_config *config = &p->layout->config;
    const tw_kernel *kernel = config->kernel;
    const tw_dtype dtype = p->call->b->dtype;
    const int64_t begin = tw_band_begin(p->part->used, config->bands, band);
    const int64_t count = tw_band_begin(p->part->used, config->bands, band + 1) - begin;
    char *to = place_of_band(p, band);
    tw_pack_rows(p, tw_columns_of(p->layout, p->part) + begin, count, 0, p->panel.columns, to);
    tw_note_exchange(p->tile, count * p->panel.columns * (int64_t)tw_dtype_size(dtype));
    p->packed_band = band;
    p->reference &= config->keeps_bands && band > 0;
    if (kernel->spmm && tw_format_of(kernel)->shares_fetches && p->layout->filled)
        for (int64_t strip = 0; strip * config->strip < p->panel.columns; strip++)
            p->reference |= !kernel->set->all_finite(
                to + strip * p->b.strip_stride, tw_round_up(count, kernel->terms) * config->strip);
    p->has_tiny &= config->keeps_bands && band > 0;
    const tw_widening_kernels *widening = tw_widening_for(kernel);
    for (int64_t j = 0; widening && j < p->panel.columns; j += config->strip)
        p->has_tiny |=
            widening->has_tiny(to + j / config->strip * p->b.strip_stride,
                               tw_ceil_div(count, kernel->terms), p->b.row_stride * kernel->terms,
                               tw_min(config->strip, p->panel.columns - j) * kernel->terms);
}

void tw_enter_sweep(tw_loop *p, const tw_band_sweep *at) {
    const tw_kernel *kernel = p->layout->config.kernel;
    if (kernel->int8) {
        p->b.data =
            p->tile->scratch +
            tw_band_begin(p->part->used, p->layout->config.bands, at->band) * p->b.row_stride;
    } else if (p->layout->config.keeps_bands) {
        /* On pairs the reference kernel sums in another order, so all blocks must agree on it,
         * whichever a thread takes first. */
        while (p->packed_band < (kernel->terms > 1 ? p->layout->config.bands - 1 : at->band))
            pack_band(p, p->packed_band + 1);
        p->b.data = place_of_band(p, at->band);
    } else if (p->layout->config.packed && at->band != p->packed_band) {
        pack_band(p, at->band);
    }
    if (p->tile->audit)
        p->stream_bytes += (at[1].first_group - at->first_group) * tw_group_bytes(kernel) +
                           (at[1].first_step - at->first_step) * tw_step_bytes(kernel);
}

void tw_note_footprint(const tw_loop *p, int64_t scratchpad_bytes) {
    const tw_config *config = &p->layout->config;
    const int64_t band = tw_widest_band(p->part->used, config->bands);
    const bool cached = tw_has_caches(&p->s->schedule.target);
    tw_note_held(p->tile, cached ? p->stream_bytes : scratchpad_bytes);
    tw_note_scratch(p->tile,
                    cached ? tw_scratch_bytes(config, band)
                           : band * p->columns * (int64_t)tw_dtype_size(p->s->key.problem.input));
}
