#include "format/pattern.h"

#include <string.h>

#include "base/interrupt.h"
#include "base/memory.h"

tw_status tw_check_dimensions(int64_t rows, int64_t columns) {
    if (rows < 0 || columns < 0)
        return TW_FAIL(TW_ERROR_VALUE, "shape (%" PRId64 ", %" PRId64 ") has a negative length",
                       rows, columns);
    if (rows > TW_MAX_DIMENSION || columns > TW_MAX_DIMENSION)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "shape (%" PRId64 ", %" PRId64 ") is past the limit of %d rows or columns",
                       rows, columns, TW_MAX_DIMENSION);
    return TW_OK;
}

static void clear_pattern(void *self) {
    tw_pattern *pattern = self;
    tw_cache_clear(&pattern->schedules);
    tw_release(pattern->transpose);
    tw_release(pattern->row_order);
    free(pattern->pointers);
    free(pattern->indices);
    free(pattern->origins);
}

tw_pattern *tw_pattern_create(int64_t rows, int64_t columns, int64_t entries) {
    tw_pattern *pattern = tw_object_create(sizeof *pattern, clear_pattern);
    if (!pattern)
        return NULL;
    pattern->rows = rows;
    pattern->columns = columns;
    pattern->entries = entries;
    pattern->pointers = tw_allocate_zeros(rows + 1, sizeof *pattern->pointers);
    pattern->indices = tw_allocate(entries, sizeof *pattern->indices);
    tw_prefer_huge_pages(pattern->pointers, rows + 1, sizeof *pattern->pointers);
    tw_prefer_huge_pages(pattern->indices, entries, sizeof *pattern->indices);
    if (pattern->pointers && pattern->indices)
        return pattern;
    tw_release(pattern);
    return NULL;
}

void tw_counts_to_cursors(int64_t *pointers, int64_t rows) {
    for (int64_t row = 0, start = 0; row < rows; row++) {
        int64_t count = pointers[row + 1];
        pointers[row + 1] = start;
        start += count;
    }
}

/* A counting sort by column. It visits rows in order, so the new rows come out sorted. */
static tw_status fill_transpose(const tw_pattern *pattern, tw_pattern *transpose) {
    int64_t *cursors = transpose->pointers + 1;
    for (int64_t entry = 0; entry < pattern->entries; entry++) {
        TW_TRY(tw_poll_at(entry));
        cursors[pattern->indices[entry]]++;
    }
    tw_counts_to_cursors(transpose->pointers, transpose->rows);
    for (int64_t row = 0; row < pattern->rows; row++) {
        for (int64_t entry = pattern->pointers[row]; entry < pattern->pointers[row + 1]; entry++) {
            TW_TRY(tw_poll_scattering(entry));
            int64_t place = cursors[pattern->indices[entry]]++;
            transpose->indices[place] = (int32_t)row;
            transpose->origins[place] = entry;
        }
    }
    return TW_OK;
}

tw_pattern *tw_pattern_transpose(tw_pattern *pattern) {
    tw_pattern *transpose = pattern->transpose;
    if (transpose)
        return transpose;
    transpose = tw_pattern_create(pattern->columns, pattern->rows, pattern->entries);
    if (!transpose)
        return NULL;
    transpose->origins = tw_allocate(pattern->entries, sizeof *transpose->origins);
    tw_prefer_huge_pages(transpose->origins, pattern->entries, sizeof *transpose->origins);
    if (!transpose->origins || fill_transpose(pattern, transpose) != TW_OK) {
        tw_release(transpose);
        return NULL;
    }
    return tw_publish(&pattern->transpose, transpose);
}

int64_t tw_row_at_share(const tw_pattern *pattern, int64_t row_weight, int64_t parts,
                        int64_t part) {
    const int64_t weight = tw_share(pattern->entries + row_weight * pattern->rows, parts, part);
    int64_t low = 0, high = pattern->rows;
    while (low < high) {
        int64_t row = low + (high - low) / 2;
        if ((pattern->pointers[row] + pattern->pointers[row + 1]) / 2 + row_weight * row < weight)
            low = row + 1;
        else
            high = row;
    }
    return low;
}

/* Merges the rows of one block row. False if the mask's capacity would be exceeded. */
static bool add_block_row(const tw_pattern *pattern, int64_t side, int64_t line, tw_pattern *mask) {
    const int64_t *pointers = pattern->pointers + line * side;
    const int64_t height = tw_min(side, pattern->rows - line * side);
    int64_t cursors[TW_MOST_SIDE], count = mask->pointers[line];
    memcpy(cursors, pointers, (size_t)height * sizeof *cursors);
    for (int64_t passed = 0;; passed = (mask->indices[count - 1] + INT64_C(1)) * side) {
        for (int64_t i = 0; i < height; i++)
            while (cursors[i] < pointers[i + 1] && pattern->indices[cursors[i]] < passed)
                cursors[i]++;
        const int64_t least = tw_least_column(pattern, line * side, height, cursors);
        mask->pointers[line + 1] = count;
        if (least == pattern->columns || count == mask->entries)
            return least == pattern->columns;
        mask->indices[count++] = (int32_t)(least / side);
    }
}

tw_status tw_mask_of(const tw_pattern *pattern, int64_t side, int64_t most, tw_pattern **out) {
    tw_pattern *mask =
        tw_pattern_create(tw_ceil_div(pattern->rows, side), tw_ceil_div(pattern->columns, side),
                          tw_min(most, pattern->entries));
    *out = NULL;
    if (!mask)
        return TW_ERROR_MEMORY;
    for (int64_t line = 0; line < mask->rows; line++) {
        const tw_status status = tw_poll_at(line);
        if (status != TW_OK || !add_block_row(pattern, side, line, mask)) {
            tw_release(mask);
            return status;
        }
    }
    mask->entries = mask->pointers[mask->rows];
    *out = mask;
    return TW_OK;
}

tw_pattern *tw_runs_of(const tw_pattern *pattern, int run) {
    const int64_t *pointers = pattern->pointers;
    int64_t count = 0;
    for (int64_t row = 0; row < pattern->rows; row++)
        for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++)
            count += tw_begins_run(pattern, pointers[row], entry, run);
    tw_pattern *runs = tw_pattern_create(pattern->rows, tw_ceil_div(pattern->columns, run), count);
    count = 0;
    for (int64_t row = 0; runs && row < pattern->rows; row++) {
        for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++) {
            count += tw_begins_run(pattern, pointers[row], entry, run);
            runs->indices[count - 1] = pattern->indices[entry] >> __builtin_ctz((unsigned)run);
        }
        runs->pointers[row + 1] = count;
    }
    return runs;
}
