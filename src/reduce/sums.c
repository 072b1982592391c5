#include "reduce/sums.h"

#include <string.h>

#include "plan/schedule.h"

static tw_terms terms_of(int64_t depth) {
    const tw_folding folding = {depth, depth, 1, 1, false};
    return (tw_terms){.rank = 1, .folding = folding, .end_unit = tw_units(&folding)};
}

static int64_t height_for(int64_t depth) {
    const tw_terms deepest = terms_of(depth);
    return tw_fold_height(&deepest);
}

int64_t tw_summer_bytes(const tw_kernel_set *set, int64_t width, int64_t depth) {
    return tw_folder_bytes(tw_find_fold_kernel(set->isa, set->dtype, TW_SUM), width,
                           height_for(depth));
}

tw_folder tw_open_summer(tw_tile *tile, const tw_kernel_set *set, int64_t width, int64_t depth) {
    const tw_folder summer = tw_open_folder(tile, tw_find_fold_kernel(set->isa, set->dtype, TW_SUM),
                                            width, height_for(depth));
    if (!tw_has_caches(&tile->schedule->target))
        tw_note_scratch(tile, 0);
    return summer;
}

char *tw_sum_rows(const tw_tile *tile, tw_folder *summer, const tw_partial_rows *rows,
                  int64_t columns) {
    if (!rows->count)
        return memset(summer->tree.top, 0, (size_t)(columns * summer->size));
    tw_terms terms = terms_of(rows->count);
    terms.data = rows->data;
    terms.dtype = rows->dtype;
    terms.column_stride = (int64_t)tw_dtype_size(rows->dtype);
    terms.dimensions = &(tw_dimension){rows->count, rows->stride, 0};
    tw_fold(summer, &terms, columns, summer->tree.top);
    for (int64_t i = 0; tile->ledger && i < rows->count; i++)
        tw_note_read(tile, rows->data + i * rows->stride, columns * terms.column_stride);
    return summer->tree.top;
}
