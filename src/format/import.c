/* Into canonical form. Every format is spelt out as coordinates, validated on the way; a stable
 * counting sort deals them to rows, rows that need it are sorted, and duplicates are summed. */
#include "base/memory.h"
#include "format/arrays.h"
#include "format/element.h"
#include "format/sparse.h"
#include "format/tensor.h"

typedef struct {
    int32_t row, column;
} coordinate;

static tw_status spell_coo(const tw_sparse_arrays *arrays, coordinate *places) {
    for (int64_t i = 0; i < arrays->count; i++) {
        int64_t row = tw_get_index(arrays->outer, arrays->index_type, i);
        int64_t column = tw_get_index(arrays->inner, arrays->index_type, i);
        if (row < 0 || row >= arrays->rows || column < 0 || column >= arrays->columns)
            return TW_FAIL(TW_ERROR_VALUE,
                           "entry %" PRId64 ", at row %" PRId64 " and column %" PRId64
                           ", is outside a matrix of %" PRId64 " x %" PRId64,
                           i, row, column, arrays->rows, arrays->columns);
        places[i] = (coordinate){(int32_t)row, (int32_t)column};
    }
    return TW_OK;
}

static tw_status check_pointers(const tw_sparse_arrays *arrays, const tw_grid *grid) {
    int64_t begin = tw_get_index(arrays->outer, arrays->index_type, 0);
    if (begin != 0)
        return TW_FAIL(TW_ERROR_VALUE, "%s 0: pointers must start at 0, not %" PRId64, grid->line,
                       begin);
    for (int64_t line = 0; line < grid->lines; line++) {
        int64_t end = tw_get_index(arrays->outer, arrays->index_type, line + 1);
        if (end < begin)
            return TW_FAIL(TW_ERROR_VALUE,
                           "%s %" PRId64 ": pointers decrease from %" PRId64 " to %" PRId64,
                           grid->line, line, begin, end);
        begin = end;
    }
    if (begin != arrays->count)
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s pointers end at %" PRId64 ", but there are %" PRId64 " indices",
                       grid->line, begin, arrays->count);
    return TW_OK;
}

static tw_status spell_compressed(const tw_sparse_arrays *arrays, const tw_grid *grid,
                                  coordinate *places) {
    for (int64_t line = 0, block = 0; line < grid->lines; line++) {
        int64_t end =
            tw_min(tw_get_index(arrays->outer, arrays->index_type, line + 1), arrays->count);
        for (; block < end; block++) {
            int64_t index = tw_get_index(arrays->inner, arrays->index_type, block);
            if (index < 0 || index >= grid->extent)
                return TW_FAIL(TW_ERROR_VALUE,
                               "%s %" PRId64 ": %s %" PRId64 " is out of range for %" PRId64 " %ss",
                               grid->line, line, grid->coordinate, index, grid->extent,
                               grid->coordinate);
            for (int64_t i = line * grid->height; i < (line + 1) * grid->height; i++)
                for (int64_t j = index * grid->width; j < (index + 1) * grid->width; j++)
                    *places++ = arrays->format == TW_CSC ? (coordinate){(int32_t)j, (int32_t)i}
                                                         : (coordinate){(int32_t)i, (int32_t)j};
        }
    }
    return TW_OK;
}

typedef struct {
    int64_t source; /* among the caller's values */
    int32_t column;
} item;

static int compare_items(const void *left, const void *right) {
    const item *a = left, *b = right;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return a->source < b->source ? -1 : 1;
}

static void sort_items(const coordinate *places, tw_pattern *pattern, item *items) {
    int64_t *cursors = pattern->pointers + 1;
    for (int64_t i = 0; i < pattern->entries; i++)
        cursors[places[i].row]++;
    tw_counts_to_cursors(pattern->pointers, pattern->rows);
    for (int64_t i = 0; i < pattern->entries; i++)
        items[cursors[places[i].row]++] = (item){i, places[i].column};

    for (int64_t row = 0; row < pattern->rows; row++) {
        int64_t begin = pattern->pointers[row], end = pattern->pointers[row + 1], i = begin + 1;
        while (i < end && items[i - 1].column <= items[i].column)
            i++;
        if (i < end)
            qsort(items + begin, (size_t)(end - begin), sizeof *items, compare_items);
    }
}

static void merge_items(const item *items, const void *values, tw_csr *csr, int64_t *positions) {
    tw_pattern *pattern = csr->pattern;
    int64_t entries = 0;
    for (int64_t row = 0, i = 0; row < pattern->rows; row++) {
        double sum = 0;
        for (int64_t first = i; i < pattern->pointers[row + 1]; i++) {
            const double value = tw_get_real(values, csr->dtype, items[i].source);
            const bool again = i > first && items[i].column == items[i - 1].column;
            sum = again ? sum + value : value;
            if (!again)
                pattern->indices[entries++] = items[i].column;
            tw_set_real(csr->values, csr->dtype, entries - 1, sum);
            if (positions)
                positions[items[i].source] = entries - 1;
        }
        pattern->pointers[row + 1] = entries;
    }
    pattern->entries = entries;
}

tw_status tw_sparse_from_arrays(const tw_sparse_arrays *arrays, int64_t *positions,
                                tw_sparse **out) {
    tw_grid grid;
    TW_REQUIRE(out);
    TW_TRY(tw_check_arrays(arrays, &grid));
    if (arrays->format != TW_COO)
        TW_TRY(check_pointers(arrays, &grid));

    coordinate *places = tw_allocate_zeros(grid.values, sizeof *places);
    item *items = tw_allocate(grid.values, sizeof *items);
    tw_status status = !places || !items          ? TW_ERROR_MEMORY
                       : arrays->format == TW_COO ? spell_coo(arrays, places)
                                                  : spell_compressed(arrays, &grid, places);
    if (status == TW_OK)
        status =
            tw_sparse_create(arrays->rows, arrays->columns, grid.values, arrays->value_type, out);
    if (status == TW_OK) {
        sort_items(places, (*out)->csr->pattern, items);
        merge_items(items, arrays->values, (*out)->csr, positions);
    }
    free(places);
    free(items);
    return status;
}

tw_status tw_sparse_from_dense(const tw_tensor *dense, tw_sparse **out) {
    TW_REQUIRE(out);
    TW_TRY(tw_check_input(dense, "dense"));
    TW_TRY(tw_check_float(dense->dtype, "dense"));
    if (dense->rank != 2)
        return TW_FAIL(TW_ERROR_VALUE, "a matrix has 2 dimensions, but dense has shape %s",
                       tw_show_shape(dense->rank, dense->shape).text);
    int64_t rows = dense->shape[0], columns = dense->shape[1], entries = 0;
    TW_TRY(tw_check_dimensions(rows, columns));
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            entries += tw_get_real(tw_matrix_at(dense, row, column), dense->dtype, 0) != 0;

    TW_TRY(tw_sparse_create(rows, columns, entries, dense->dtype, out));
    tw_csr *csr = (*out)->csr;
    for (int64_t row = 0, entry = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns && entry < entries; column++) {
            double value = tw_get_real(tw_matrix_at(dense, row, column), dense->dtype, 0);
            csr->pattern->indices[entry] = (int32_t)column;
            tw_set_real(csr->values, csr->dtype, entry, value);
            entry += value != 0;
        }
        csr->pattern->pointers[row + 1] = entry;
    }
    return TW_OK;
}
