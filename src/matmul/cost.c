#include "matmul/cost.h"

double K[32] = {4, 0.5, 8, 100, 0.75, 0.3, 12, 1.0, 2.0, 2.0, 4, 1, 1, 1, 1.5, 2};
#define FMA_LATENCY K[0]
#define SCALAR_LOAD K[1]
#define GROUP_CYCLES K[2]
#define SWEEP_CYCLES K[3]
#define USABLE K[4]
#define UNHIDDEN K[5]
#define MISPREDICTION K[6]

tw_work tw_estimate_work(const tw_matmul_model *model, const tw_choice *choice) {
    const tw_profile *profile = model->profile;
    const double parts = (double)choice->parts, bands = (double)choice->bands;
    const double height = choice->kernel->rows, used = (double)profile->used;
    const double rows = (double)model->problem->m / parts;
    const double blocks = ceil(rows / (double)choice->block_rows);
    /* The outer bands list every row. */
    const double outer = fmin(bands, 2);
    const double listed =
        outer * rows + tw_expected_segments(profile, used / bands) / parts * (1 - outer / bands);

    tw_work work = {.rows = rows, .sweeps = blocks * bands};
    work.groups = listed / height + work.sweeps * (height - 1) / (2 * height);
    if (choice->kernel->family == TW_DENSE) {
        work.steps = (double)tw_union_columns(profile, choice->kernel->rows) / parts;
        work.steps *=
            1 + blocks * (height - 1) / 2 / fmax((double)profile->filled_rows / parts, height);
    } else {
        /* In sorted rows, a sweep's padding adds up to about half a group of its longest row. */
        double longest = (double)profile->longest_row / bands;
        double padding = work.sweeps * (height - 1) / 2 * (longest + sqrt(longest));
        work.steps = ((double)profile->pattern->entries / parts + padding) / height;
    }
    if (choice->packed)
        work.packed_rows = used * (choice->bands > 1 ? blocks : 1);
    return work;
}

tw_work tw_count_work(const tw_layout *layout, int64_t part) {
    const tw_block *begin = tw_block_at(layout, layout->first_blocks[part]);
    const tw_block *end = tw_block_at(layout, layout->first_blocks[part + 1]);
    const tw_band_sweep *first = tw_sweep_at(layout, begin->first_sweep);
    const tw_band_sweep *last = tw_sweep_at(layout, end->first_sweep);
    int64_t packed_rows = 0, bands = layout->choice.bands;
    for (const tw_band_sweep *sweep = first; layout->choice.packed && sweep < last; sweep++)
        if (sweep == first || sweep->band != sweep[-1].band)
            packed_rows += tw_band_begin(layout->used, bands, sweep->band + 1) -
                           tw_band_begin(layout->used, bands, sweep->band);
    return (tw_work){(double)(end->first_row - begin->first_row), (double)(last - first),
                     (double)(last->first_group - first->first_group),
                     (double)(last->first_step - first->first_step), (double)packed_rows};
}

double tw_stream_bytes(const tw_choice *choice, const tw_work *work) {
    const tw_kernel *kernel = choice->kernel;
    double step = (double)(kernel->rows * tw_element_bytes(choice)) +
                  tw_indices_per_step(kernel) * tw_index_bytes(kernel);
    return work->steps * step +
           work->groups * (double)(sizeof(uint32_t) + (size_t)kernel->rows * sizeof(uint16_t));
}

tw_cycles tw_price_work(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work,
                        int64_t columns) {
    const tw_target *target = model->target;
    const tw_kernel *kernel = choice->kernel;
    const double element = (double)tw_element_bytes(choice), height = kernel->rows;
    const double vector_bytes = tw_isa_vector_bytes(kernel->set->isa);
    const double op = fmax(SCALAR_LOAD, vector_bytes / target->level[0].rate);
    const double strip_bytes = (double)choice->strip * element,
                 vectors = strip_bytes / vector_bytes;
    const double strips = (double)tw_ceil_div(columns, choice->strip),
                 panels = (double)tw_ceil_div(columns, choice->panel);
    const double panel_bytes = (double)choice->panel * element;
    const double band = (double)model->profile->used / (double)choice->bands;
    const bool dense = kernel->family == TW_DENSE;
    double core =
        !dense ? height * (SCALAR_LOAD + (kernel->finishing ? vectors * op : vectors * op + 0.1))
               : height * vectors * op + 0.3;
    core = fmax(core, FMA_LATENCY);
    double fetch = 0;
    for (int l = 1; l < target->levels; l++) {
        double capacity = USABLE * (double)target->level[l - 1].bytes / panel_bytes;
        double misses = dense
                            ? band > capacity
                            : tw_expected_misses(model->profile, capacity * (double)choice->bands);
        fetch += misses * (1 / target->level[l].rate - (l > 1 ? 1 / target->level[l - 1].rate : 0));
    }
    fetch *= tw_indices_per_step(kernel) * (dense ? strip_bytes : fmax(strip_bytes, 64));
    double step = fmax(core, fetch) + UNHIDDEN * fmin(core, fetch);
    double stream = tw_stream_bytes(choice, work);
    double sums = (double)choice->block_rows * panel_bytes;
    double all = stream + (work->rows + (double)model->profile->used) * (double)columns * element;
    double far = tw_level_for(target, all)->rate;
    double group =
        GROUP_CYCLES +
        height * (2 + 2 * strip_bytes /
                          tw_level_for(target, (sums + band * panel_bytes) / USABLE)->rate);
    tw_cycles cycles = {0};
    cycles.compute = strips * (work->steps * step + work->groups * group) +
                     panels * (work->sweeps * SWEEP_CYCLES + UNHIDDEN * stream / far);
    cycles.exchange = work->packed_rows * strips * (2 + strip_bytes / far + vectors) +
                      work->rows * strips * strip_bytes / far;
    return cycles;
}
