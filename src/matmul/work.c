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

tw_work tw_estimate_work(const tw_profile *profile, const tw_choice *choice) {
    const double parts = (double)choice->parts, bands = (double)choice->bands;
    const double height = choice->kernel->rows, used = (double)profile->used;
    const double rows = (double)profile->pattern->rows / parts;
    const double entries = (double)profile->pattern->entries / parts;
    const double blocks = ceil(rows / (double)choice->block_rows);
    const double segments = tw_expected_segments(profile, used / bands) / parts;
    const double outer = fmin(bands, 2); /* these bands list every row */

    tw_work work = {.rows = rows, .sweeps = blocks * bands};
    work.groups =
        (outer * rows + segments * (1 - outer / bands) + work.sweeps * (height - 1) / 2) / height;
    if (choice->kernel->family == TW_DENSE) {
        /* Each block ends with a group that is half empty. */
        const double filled = fmax((double)profile->filled_rows / parts, height);
        work.steps = (double)tw_union_columns(profile, choice->kernel->rows) / parts *
                     (1 + blocks * (height - 1) / 2 / filled);
    } else {
        /* In sorted rows, a sweep's padding adds up to about half a group of its longest row. */
        const double longest = (double)profile->longest_row / bands;
        const double padding = work.sweeps * (height - 1) / 2 * (longest + sqrt(longest));
        work.steps = (entries + fmin(padding, (height - 1) * entries)) / height;
    }
    if (choice->kernel->sharing && segments > 0) {
        const double length = entries / segments;
        work.shared_steps = segments / 2 * shared_steps_of_a_pair(profile, length, used / bands);
        work.steps +=
            segments / 2 * fmin(0.1 * length, 0.4); /* partners differ a little in length */
    }
    if (choice->packed)
        work.packed_rows = used * (choice->bands > 1 ? blocks : 1);
    return work;
}

tw_work tw_count_work(const tw_layout *layout, int64_t part) {
    const tw_choice *choice = &layout->choice;
    const tw_block *begin = tw_block_at(layout, layout->first_blocks[part]);
    const tw_block *end = tw_block_at(layout, layout->first_blocks[part + 1]);
    const tw_band_sweep *first = tw_sweep_at(layout, begin->first_sweep);
    const tw_band_sweep *last = tw_sweep_at(layout, end->first_sweep);
    int64_t packed_rows = 0, shared_steps = 0;
    for (const tw_band_sweep *sweep = first; choice->packed && sweep < last; sweep++)
        if (sweep == first || sweep->band != sweep[-1].band)
            packed_rows += tw_band_begin(layout->used, choice->bands, sweep->band + 1) -
                           tw_band_begin(layout->used, choice->bands, sweep->band);
    for (int64_t group = first->first_group; choice->kernel->sharing && group < last->first_group;
         group++)
        shared_steps += ((const uint16_t *)layout->shared.items)[group];
    return (tw_work){.rows = (double)(end->first_row - begin->first_row),
                     .sweeps = (double)(last - first),
                     .groups = (double)(last->first_group - first->first_group),
                     .steps = (double)(last->first_step - first->first_step),
                     .shared_steps = (double)shared_steps,
                     .packed_rows = (double)packed_rows};
}

double tw_stream_bytes(const tw_choice *choice, const tw_work *work) {
    return work->steps * (double)tw_step_bytes(choice->kernel) +
           work->groups * (double)tw_group_bytes(choice->kernel);
}
