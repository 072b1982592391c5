#include "format/arrays.h"

#include "base/sizes.h"
#include "format/pattern.h"
#include "format/tensor.h"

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
