#include "sparse/layout.h"

void tw_clear_layout(tw_layout *layout) {
    tw_clear_split_k(&layout->split_k);
    free(layout->parts);
    free(layout->places);
    free(layout->filled);
    free(layout->columns.items);
    free(layout->blocks.items);
    free(layout->sweeps.items);
    free(layout->steps.items);
    free(layout->rows.items);
    free(layout->shared.items);
    free(layout->indices.items);
}

void tw_drop_places(tw_layout *layout) {
    free(layout->places);
    layout->places = NULL;
    layout->place_type = (tw_dtype)0; /* of no size */
    if (layout->config.kernel->format == TW_FORMAT_gathered) {
        free(layout->filled);
        layout->filled = NULL;
    }
}

int64_t tw_layout_bytes(const tw_layout *layout) {
    const tw_config *config = &layout->config;
    const int64_t parts = config->parts;
    int64_t bytes = (config->kernel->sddmm ? tw_layout_places(layout) : layout->entries) *
                        (int64_t)tw_dtype_size(layout->place_type) +
                    layout->columns.count * (int64_t)sizeof(int32_t) +
                    (parts + 1) * (int64_t)sizeof(tw_part) +
                    layout->blocks.count * (int64_t)sizeof(tw_block) +
                    layout->sweeps.count * (int64_t)sizeof(tw_band_sweep) +
                    layout->steps.count * (int64_t)sizeof(uint32_t) +
                    (layout->rows.count + layout->shared.count) * (int64_t)sizeof(uint16_t) +
                    layout->indices.count * config->kernel->index_bytes +
                    (layout->filled ? tw_layout_places(layout) / 8 : 0);
    if (layout->split_k.destinations)
        bytes += layout->parts[parts].extent.first_piece * (int64_t)sizeof(int64_t);
    if (layout->split_k.combiners)
        bytes += (parts + 1) * (int64_t)sizeof(tw_combiner) +
                 layout->split_k.combiners[parts].first_sum * (int64_t)sizeof(tw_split_row);
    return bytes;
}

int64_t tw_layout_places(const tw_layout *layout) {
    return tw_sweep_at(layout, layout->sweeps.count - 1)->first_step *
           tw_step_values(layout->config.kernel);
}

int64_t tw_layout_value_bytes(const tw_layout *layout) {
    const tw_kernel *kernel = layout->config.kernel;
    const int64_t rows = kernel->int8 ? layout->parts[layout->config.parts].extent.first_piece : 0;
    return kernel->sddmm ? 0
                         : tw_layout_places(layout) * tw_value_size(kernel) +
                               rows * (int64_t)sizeof(tw_int8_row);
}

void tw_visit_entries(const tw_layout *layout, const tw_band_sweep *sweep, tw_entry_visitor *visit,
                      void *context) {
    const tw_kernel *kernel = layout->config.kernel;
    const tw_stream stream = tw_stream_of(layout, sweep, NULL);
    const int64_t index_step = tw_index_step(&layout->config);
    const char *indices = stream.indices;
    for (int64_t group = 0, place = sweep->first_step * tw_step_values(kernel);
         group < stream.groups; group++)
        for (uint32_t step = 0; step < stream.steps[group]; step++, indices += kernel->index_bytes)
            for (int64_t r = 0; r < tw_step_values(kernel); r++, place++)
                if (!tw_is_padding(layout, place) &&
                    stream.rows[group * kernel->rows + r / kernel->terms] != TW_NO_ROW)
                    visit(context, place, stream.rows[group * kernel->rows + r / kernel->terms],
                          tw_format_of(kernel)->decode(kernel, indices, r) / index_step +
                              (tw_format_of(kernel)->shares_fetches ? r % kernel->terms : 0));
}
