#include "ops/attention/tiling.h"

static tw_status add_span(tw_tiling *tiling, tw_tile_start *next, tw_key_span span) {
    const bool tile_has_one = tiling->spans.count > next[-1].first_span;
    tw_key_span *last =
        tile_has_one ? (tw_key_span *)tiling->spans.items + tiling->spans.count - 1 : NULL;
    if (last && last->end_key == span.first_key && last->lanes == span.lanes)
        last->end_key = span.end_key;
    else if ((last = tw_array_extend(&tiling->spans, 1, sizeof span)))
        *last = span;
    *next = (tw_tile_start){tiling->spans.count, next->keys_before + span.end_key - span.first_key};
    return last ? TW_OK : TW_ERROR_MEMORY;
}

/* Merges the block rows that the queries from `first` on lie in. */
static tw_status add_tile(tw_tiling *tiling, const tw_pattern *layout,
                          const tw_attention_problem *problem, const tw_attention_options *options,
                          int64_t first) {
    tw_tile_start *next = tw_array_extend(&tiling->starts, 1, sizeof *next);
    if (!next)
        return TW_ERROR_MEMORY;
    *next = next[-1];
    const int64_t end = tw_min(first + tiling->width, problem->queries),
                  height = options->block_rows;
    const int64_t first_row = first / height, rows = (end - 1) / height + 1 - first_row;
    const int64_t end_key = options->causal ? tw_min(end, problem->keys) : problem->keys;
    const int64_t *pointers = layout->pointers + first_row;
    int64_t cursors[TW_MOST_TILE_QUERIES];
    for (int64_t r = 0; r < rows; r++)
        cursors[r] = pointers[r];
    for (;;) {
        const int64_t column = tw_least_column(layout, first_row, rows, cursors);
        const int64_t key = column * options->block_columns;
        if (key >= end_key)
            return TW_OK;
        tw_key_span span = {(int32_t)key, (int32_t)tw_min(key + options->block_columns, end_key),
                            0};
        for (int64_t r = 0; r < rows; r++) {
            if (cursors[r] < pointers[r + 1] && layout->indices[cursors[r]] == column) {
                const int64_t top = (first_row + r) * height;
                span.lanes |=
                    tw_lanes_between(tw_max(top, first) - first, tw_min(top + height, end) - first);
                cursors[r]++;
            }
        }
        TW_TRY(add_span(tiling, next, span));
    }
}

tw_status tw_add_layout(tw_tiling *tiling, const tw_pattern *layout,
                        const tw_attention_problem *problem, const tw_attention_options *options) {
    if (!tiling->starts.count) {
        tw_tile_start *start = tw_array_extend(&tiling->starts, 1, sizeof *start);
        if (!start)
            return TW_ERROR_MEMORY;
        *start = (tw_tile_start){0};
    }
    for (int64_t first = 0; first < problem->queries; first += tiling->width)
        TW_TRY(add_tile(tiling, layout, problem, options, first));
    return TW_OK;
}

void tw_clear_tiling(tw_tiling *tiling) {
    free(tiling->starts.items);
    free(tiling->spans.items);
}
