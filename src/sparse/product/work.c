/* How much a part has to do under a configuration: estimated from the pattern's analysis while
 * searching, and counted from the packed A afterwards. */
#include "sparse/product/cost.h"

static double widest_share(const tw_reuse *reuse, const tw_config *config) {
    const double mean = (double)reuse->pattern->entries / (double)config->parts;
    return config->split_rows ? ceil(mean) : fmax(mean, (double)reuse->longest_row);
}

static double rows_of_a_part(const tw_reuse *reuse, const tw_config *config) {
    const double parts = (double)config->parts;
    if (!config->split_rows)
        return ceil((double)reuse->pattern->rows / parts);
    const double mean =
        tw_expected_segments(reuse, (double)reuse->used / (double)tw_ranges_of(config)) / parts;
    return fmin(mean + 1, widest_share(reuse, config));
}

/* Each of a part's entries stands for k_split of the pattern's. */
tw_work tw_estimate_extent(const tw_analysis *analysis, const tw_config *config) {
    const tw_reuse *blocks = tw_blocks_of(analysis);
    const tw_pattern *pattern = analysis->entries.pattern;
    const double side = (double)analysis->side, k_split = (double)tw_ranges_of(config);
    const double parts = (double)config->parts, m = (double)pattern->rows;
    tw_work work = {.block_rows = rows_of_a_part(blocks, config),
                    .blocks = widest_share(blocks, config),
                    .range = config->strips ? 0 : (double)pattern->columns / k_split};
    work.rows = fmin(side * work.block_rows, m);
    work.used = config->parts == 1 ? (double)analysis->entries.used
                                   : fmin(side * tw_expected_columns(blocks, work.blocks * k_split),
                                          (double)analysis->entries.used) /
                                         k_split;
    if (config->split_rows && !config->kernel->sddmm) {
        const double deepest = fmin(parts, (double)blocks->longest_row / fmax(work.blocks, 1) + 1);
        const double empty = (m - (double)analysis->entries.filled_rows) / parts;
        work.slots = k_split > 1 ? work.rows : fmin(work.rows, 2 * side);
        work.sums = k_split > 1 ? ceil(m / parts) : 1 + empty;
        work.terms = fmax(work.slots, deepest);
        work.foreign = fmax(work.terms - work.sums, 0);
    }
    return work;
}

tw_work tw_estimate_work(const tw_analysis *analysis, const tw_config *config, tw_work work) {
    const tw_reuse *reuse = &analysis->entries;
    const tw_kernel *kernel = config->kernel;
    const double bands = (double)config->bands, height = kernel->rows;
    const double entries = widest_share(reuse, config);
    const double share = entries / fmax((double)reuse->pattern->entries, 1);
    const double band = work.used / bands, blocks = ceil(work.rows / (double)config->block_rows);
    const double segments = fmin(work.rows * bands, tw_expected_segments(reuse, band) * share);
    const double outer = kernel->sddmm ? 0 : fmin(bands, 2); /* these bands list every row */

    work.sweeps = blocks * bands;
    work.groups =
        (outer * work.rows + segments * (1 - outer / bands) + work.sweeps * (height - 1) / 2) /
        height;
    tw_format_of(kernel)->estimate(&(tw_part_estimate){analysis, config, entries, segments, blocks},
                                   &work);
    if (config->packed)
        work.packed_rows =
            work.used * (config->bands > 1 && !kernel->int8 && !config->keeps_bands ? blocks : 1);
    return work;
}

tw_work tw_count_work(const tw_layout *layout, int64_t index) {
    const tw_config *config = &layout->config;
    const tw_part *part = &layout->parts[index];
    const tw_block *begin = tw_block_at(layout, part->first_block);
    const tw_block *end = tw_block_at(layout, part[1].first_block);
    const tw_band_sweep *first = tw_sweep_at(layout, begin->first_sweep);
    const tw_band_sweep *last = tw_sweep_at(layout, end->first_sweep);
    int64_t packed_rows = 0, shared_steps = 0;
    for (const tw_band_sweep *sweep = first; config->packed && sweep < last; sweep++)
        if (sweep == first || sweep->band != sweep[-1].band)
            packed_rows += tw_band_begin(part->used, config->bands, sweep->band + 1) -
                           tw_band_begin(part->used, config->bands, sweep->band);
    if (config->kernel->int8 || config->keeps_bands)
        packed_rows = part->used;
    for (int64_t group = first->first_group; layout->shared.count && group < last->first_group;
         group++)
        shared_steps += ((const uint16_t *)layout->shared.items)[group];
    tw_work work = {.rows = (double)(end->first_piece - begin->first_piece),
                    .sweeps = (double)(last - first),
                    .groups = (double)(last->first_group - first->first_group),
                    .steps = (double)(last->first_step - first->first_step),
                    .shared_fetches = (double)shared_steps * config->kernel->rows / 2,
                    .block_rows = (double)part->extent.block_rows,
                    .blocks = (double)part->extent.blocks,
                    .range = (double)part->extent.range,
                    .used = (double)part->used,
                    .packed_rows = (double)packed_rows};
    if (layout->split_k.combiners) {
        const tw_combiner *combiner = &layout->split_k.combiners[index];
        work.slots = (double)combiner->slots;
        work.sums = (double)(combiner[1].first_sum - combiner->first_sum);
        work.terms = (double)combiner->terms;
        work.foreign = (double)combiner->foreign;
    }
    return work;
}

double tw_stream_bytes(const tw_config *config, const tw_work *work) {
    return work->steps * (double)tw_step_bytes(config->kernel) +
           work->groups * (double)tw_group_bytes(config->kernel);
}
