#include "matmul/work.h"

#include "matmul/order.h"

/* The best of TW_PARTNERS_TRIED overlaps lies about this many deviations above their mean. */
static const double PARTNER_DEVIATIONS = 2;

/* Two rows of `length` entries each have about length * p in common, with a binomial's spread,
 * where p is what neighbouring rows show. Signatures see less of the spread in a wider band. */
static double shared_steps_of_a_pair(const tw_profile *profile, double length, double band) {
    const double entries = fmax((double)profile->pattern->entries, 1);
    const double p = 2 * (1 - (double)tw_union_columns(profile, 2) / entries);
    const double seen = fmin(1, 64 * TW_SIGNATURE_WORDS / band);
    return fmin(length, length * p + PARTNER_DEVIATIONS * (1 - p) * sqrt(length * p * seen));
}

/* Rows drift apart like random walks, and those ahead of the window wait. This is a fit to
 * simulations, in the entries that a row has in a window. */
static double window_steps_an_entry(const tw_profile *profile, const tw_kernel *kernel) {
    const double density = (double)profile->pattern->entries /
                           fmax((double)profile->filled_rows * (double)profile->used, 1);
    const double in_window = density * (kernel->window - kernel->rows / 4.0);
    return fmin(kernel->rows, 1 + (0.7 + kernel->rows / 30.0) / pow(in_window + 1e-9, 0.85));
}

static double widest_share(const tw_profile *profile, const tw_choice *choice) {
    const double mean = (double)profile->pattern->entries / (double)choice->parts;
    return choice->straddle ? ceil(mean) : fmax(mean, (double)profile->longest_row);
}

static double rows_of_a_part(const tw_profile *profile, const tw_choice *choice) {
    const double parts = (double)choice->parts;
    if (!choice->straddle)
        return ceil((double)profile->pattern->rows / parts);
    const double mean =
        tw_expected_segments(profile, (double)profile->used / (double)tw_ranges_of(choice)) / parts;
    return fmin(mean + 1, widest_share(profile, choice));
}

/* Each of a part's entries stands for k_split of the pattern's. */
tw_work tw_estimate_hand(const tw_survey *survey, const tw_choice *choice) {
    const tw_profile *blocks = tw_blocks_of(survey);
    const tw_pattern *pattern = survey->entries.pattern;
    const double side = (double)survey->side, k_split = (double)tw_ranges_of(choice);
    const double parts = (double)choice->parts, m = (double)pattern->rows;
    tw_work work = {.block_rows = rows_of_a_part(blocks, choice),
                    .blocks = widest_share(blocks, choice),
                    .range = choice->strips ? 0 : (double)pattern->columns / k_split};
    work.rows = fmin(side * work.block_rows, m);
    work.used = choice->parts == 1 ? (double)survey->entries.used
                                   : fmin(side * tw_expected_columns(blocks, work.blocks * k_split),
                                          (double)survey->entries.used) /
                                         k_split;
    if (choice->straddle && !choice->kernel->samples) {
        const double deepest = fmin(parts, (double)blocks->longest_row / fmax(work.blocks, 1) + 1);
        const double empty = (m - (double)survey->entries.filled_rows) / parts;
        work.slots = k_split > 1 ? work.rows : fmin(work.rows, 2 * side);
        work.sums = k_split > 1 ? ceil(m / parts) : 1 + empty;
        work.terms = fmax(work.slots, deepest);
        work.foreign = fmax(work.terms - work.sums, 0);
    }
    return work;
}

tw_work tw_estimate_work(const tw_survey *survey, const tw_choice *choice, tw_work work) {
    const tw_profile *profile = &survey->entries;
    const tw_kernel *kernel = choice->kernel;
    const double bands = (double)choice->bands, height = kernel->rows;
    const double entries = widest_share(profile, choice);
    const double share = entries / fmax((double)profile->pattern->entries, 1);
    const double band = work.used / bands, blocks = ceil(work.rows / (double)choice->block_rows);
    const double segments = fmin(work.rows * bands, tw_expected_segments(profile, band) * share);
    const double outer = kernel->samples ? 0 : fmin(bands, 2); /* these bands list every row */

    work.sweeps = blocks * bands;
    work.groups =
        (outer * work.rows + segments * (1 - outer / bands) + work.sweeps * (height - 1) / 2) /
        height;
    if (kernel->family == TW_DENSE) {
        /* Each block ends with a group that is half empty, unless groups divide square blocks. */
        const double filled =
            fmax((double)profile->filled_rows * share * (double)tw_ranges_of(choice), height);
        const double spare = survey->height % tw_min(kernel->rows, TW_MOST_SIDE)
                                 ? blocks * (height - 1) / 2 / filled
                                 : 0;
        work.steps = (double)tw_union_columns(profile, kernel->rows) * share * (1 + spare);
    } else {
        /* In sorted rows, a sweep's padding adds up to about half a group of its longest row. */
        const double longest = (double)profile->longest_row / bands / (double)tw_ranges_of(choice);
        const double padding = work.sweeps * (height - 1) / 2 * (longest + sqrt(longest));
        const double waiting = kernel->window ? window_steps_an_entry(profile, kernel) : 1;
        work.steps = fmin(entries * waiting + padding, height * entries) / height;
    }
    if (kernel->sharing && segments > 0) {
        const double length = entries / segments;
        work.shared_steps = segments / 2 * shared_steps_of_a_pair(profile, length, band);
        work.steps +=
            segments / 2 * fmin(0.1 * length, 0.4); /* partners differ a little in length */
    }
    if (choice->packed)
        work.packed_rows = work.used * (choice->bands > 1 ? blocks : 1);
    return work;
}

tw_work tw_count_work(const tw_layout *layout, int64_t index) {
    const tw_choice *choice = &layout->choice;
    const tw_part *part = &layout->parts[index];
    const tw_block *begin = tw_block_at(layout, part->first_block);
    const tw_block *end = tw_block_at(layout, part[1].first_block);
    const tw_band_sweep *first = tw_sweep_at(layout, begin->first_sweep);
    const tw_band_sweep *last = tw_sweep_at(layout, end->first_sweep);
    int64_t packed_rows = 0, shared_steps = 0;
    for (const tw_band_sweep *sweep = first; choice->packed && sweep < last; sweep++)
        if (sweep == first || sweep->band != sweep[-1].band)
            packed_rows += tw_band_begin(part->used, choice->bands, sweep->band + 1) -
                           tw_band_begin(part->used, choice->bands, sweep->band);
    for (int64_t group = first->first_group; choice->kernel->sharing && group < last->first_group;
         group++)
        shared_steps += ((const uint16_t *)layout->shared.items)[group];
    tw_work work = {.rows = (double)(end->first_piece - begin->first_piece),
                    .sweeps = (double)(last - first),
                    .groups = (double)(last->first_group - first->first_group),
                    .steps = (double)(last->first_step - first->first_step),
                    .shared_steps = (double)shared_steps,
                    .block_rows = (double)part->hand.block_rows,
                    .blocks = (double)part->hand.blocks,
                    .range = (double)part->hand.range,
                    .used = (double)part->used,
                    .packed_rows = (double)packed_rows};
    if (layout->meeting.adders) {
        const tw_adder *adder = &layout->meeting.adders[index];
        work.slots = (double)adder->slots;
        work.sums = (double)(adder[1].first_sum - adder->first_sum);
        work.terms = (double)adder->terms;
        work.foreign = (double)adder->foreign;
    }
    return work;
}

double tw_stream_bytes(const tw_choice *choice, const tw_work *work) {
    return work->steps * (double)tw_step_bytes(choice->kernel) +
           work->groups * (double)tw_group_bytes(choice->kernel);
}
