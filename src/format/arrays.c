#include "format/arrays.h"

#include "base/sizes.h"
#include "format/pattern.h"
#include "tensor/tensor.h"

tw_status tw_check_blocks(int64_t rows, int64_t columns, int64_t height, int64_t width) {
    if (height < 1 || width < 1 || height > TW_MAX_DIMENSION || width > TW_MAX_DIMENSION ||
        rows % height || columns % width)
        return TW_FAIL(TW_ERROR_VALUE,
                       "blocks of %" PRId64 " x %" PRId64 " do not tile a matrix of %" PRId64
                       " x %" PRId64,
                       height, width, rows, columns);
    return TW_OK;
}

tw_status tw_check_arrays(const tw_sparse_arrays *arrays, tw_grid *grid) {
    TW_REQUIRE(arrays);
    int64_t rows = arrays->rows, columns = arrays->columns, count = arrays->count;
    int64_t height = arrays->block_rows, width = arrays->block_columns;
    TW_TRY(tw_check_dimensions(rows, columns));
    TW_TRY(tw_check_float(arrays->value_type, "value_type"));
    if (arrays->index_type != TW_I32 && arrays->index_type != TW_I64)
        return TW_FAIL(TW_ERROR_TYPE, "index_type must be int32 or int64, not %s",
                       tw_dtype_name(arrays->index_type));
    switch (arrays->format) {
    case TW_COO:
    case TW_CSR: *grid = (tw_grid){rows, columns, 1, 1, 0, "row", "column"}; break;
    case TW_CSC: *grid = (tw_grid){columns, rows, 1, 1, 0, "column", "row"}; break;
    case TW_BSR:
        TW_TRY(tw_check_blocks(rows, columns, height, width));
        *grid = (tw_grid){rows / height, columns / width, height, width, 0,
                          "block row",   "block column"};
        break;
    default: return TW_FAIL(TW_ERROR_VALUE, "format: %d is no tw_format", (int)arrays->format);
    }
    if (count < 0 || !tw_multiply(count, grid->height * grid->width, &grid->values))
        return TW_FAIL(TW_ERROR_VALUE, "count is %" PRId64 ", which no array can hold", count);
    if (count || arrays->format != TW_COO)
        TW_REQUIRE(arrays->outer);
    if (count) {
        TW_REQUIRE(arrays->inner);
        TW_REQUIRE(arrays->values);
    }
    return TW_OK;
}

tw_status tw_check_pointers(const tw_sparse_arrays *arrays, const tw_grid *grid) {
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

tw_status tw_check_indices(const tw_sparse_arrays *arrays, const tw_grid *grid) {
    const tw_dtype type = arrays->index_type;
    if (arrays->format != TW_COO)
        TW_TRY(tw_check_pointers(arrays, grid));
    for (int64_t i = 0, line = 0; i < arrays->count; i++) {
        const int64_t index = tw_get_index(arrays->inner, type, i);
        if (arrays->format == TW_COO)
            line = tw_get_index(arrays->outer, type, i);
        else
            while (line + 1 < grid->lines && tw_get_index(arrays->outer, type, line + 1) <= i)
                line++;
        if (line >= 0 && line < grid->lines && index >= 0 && index < grid->extent)
            continue;
        if (arrays->format == TW_COO)
            return TW_FAIL(TW_ERROR_VALUE,
                           "entry %" PRId64 ", at row %" PRId64 " and column %" PRId64
                           ", is outside a matrix of %" PRId64 " x %" PRId64,
                           i, line, index, arrays->rows, arrays->columns);
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s %" PRId64 ": %s %" PRId64 " is out of range for %" PRId64 " %ss",
                       grid->line, line, grid->coordinate, index, grid->extent, grid->coordinate);
    }
    return TW_OK;
}
