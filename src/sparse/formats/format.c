/* The table of formats, and their shared defaults. */
#include "sparse/formats/format.h"

#define DECLARE(name) extern const tw_packed_format tw_##name##_format;
#define LIST(name) &tw_##name##_format,
TW_EACH_FORMAT(DECLARE)
const tw_packed_format *const tw_formats[] = {TW_EACH_FORMAT(LIST)};

/* On wider slices, the widest vectors along the panel waste too little to be beaten. */
bool tw_suits_width(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    enum { MOST_NARROW_COLUMNS = 48 };
    (void)analysis;
    if (kernel->whole && tw_ceil_div(columns, kernel->unit) != kernel->units)
        return false;
    return (!kernel->narrow && kernel->set->isa == isa) || columns <= MOST_NARROW_COLUMNS;
}

void tw_tune_sorted(tw_config *config, const tw_target *target, double b_bytes, double c_bytes) {
    (void)b_bytes;
    config->sorted = true;
    config->prefetch = 2 * c_bytes > tw_cache_bytes(target, 1);
}

/* With rows sorted by length, a sweep's padding is about half a group of its longest row. */
double tw_sorted_steps(const tw_part_estimate *part, const tw_work *work, double steps_an_entry) {
    const double height = part->config->kernel->rows;
    const double longest = tw_mean_of_longest(&part->analysis->entries, fmax(part->blocks, 1)) /
                           (double)part->config->bands / (double)tw_ranges_of(part->config);
    const double padding = work->sweeps * (height - 1) / 2 * (longest + sqrt(longest));
    return fmin(part->entries * steps_an_entry + padding, height * part->entries) / height;
}

int64_t tw_decode_per_row(const tw_kernel *kernel, const void *step, int64_t r) {
    (void)kernel;
    return ((const uint16_t *)step)[r];
}

/* Of kernel/spmm/wide.h. Loads and FMAs have their own ports, so the fewer partly hide. */
double tw_wide_cost(const tw_step_load *t) {
    const double *price = t->price, values = t->work->steps * t->config->kernel->rows;
    const double load =
        price[TW_VECTOR_LOAD] +
        (t->config->packed ? 0 : price[t->ragged ? TW_SPLIT_LOAD : TW_IN_PLACE_LOAD]);
    const tw_int8_set *int8 = t->config->kernel->int8;
    const double fmas = values * t->vectors * price[TW_FMA] * (int8 ? int8->cost : 1);
    const double words = t->work->steps * ceil(t->config->kernel->index_bytes / 8.0);
    const double loads = t->fetches * t->vectors * load + values / 2 * price[TW_SCALAR_LOAD] +
                         words * price[TW_INDEX_LOAD];
    return sqrt(fmas * fmas + loads * loads);
}
