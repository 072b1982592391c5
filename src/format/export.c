/* From canonical CSR to a caller's arrays. BSR merges the rows of each block row. */
#include "base/interrupt.h"
#include "base/memory.h"
#include "format/arrays.h"
#include "format/sparse.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

/* The first block column that the rows of block row `line` have not passed, or -1. */
static int64_t next_block(const tw_pattern *pattern, const tw_grid *grid, int64_t line,
                          const int64_t *cursors) {
    const int64_t least = tw_least_column(pattern, line * grid->height, grid->height, cursors);
    return least == pattern->columns ? -1 : least / grid->width;
}

/* Moves the cursors past block (line, index), copying its entries to `values` unless it is NULL. */
static void take_block(const tw_csr *csr, const tw_grid *grid, int64_t line, int64_t index,
                       int64_t *cursors, char *values) {
    const tw_pattern *pattern = csr->pattern;
    for (int64_t i = 0; i < grid->height; i++) {
        for (; cursors[i] < pattern->pointers[line * grid->height + i + 1]; cursors[i]++) {
            int64_t j = pattern->indices[cursors[i]] - index * grid->width;
            if (j >= grid->width)
                break;
            if (values)
                tw_set_real(values, csr->dtype, i * grid->width + j,
                            tw_get_real(csr->values, csr->dtype, cursors[i]));
        }
    }
}

/* Counts the blocks, and writes them unless `arrays` is NULL. */
static tw_status walk_blocks(const tw_csr *csr, const tw_grid *grid, const tw_sparse_arrays *arrays,
                             int64_t *count) {
    int64_t *cursors = tw_allocate(grid->lines ? grid->height : 0, sizeof *cursors);
    if (!cursors)
        return TW_ERROR_MEMORY;
    size_t block_bytes = (size_t)(grid->height * grid->width) * tw_dtype_size(csr->dtype);
    int64_t block = 0;
    if (arrays)
        tw_set_index(arrays->outer, arrays->index_type, 0, 0);
    tw_status status = TW_OK;
    for (int64_t line = 0; status == TW_OK && line < grid->lines; line++) {
        status = tw_poll();
        memcpy(cursors, csr->pattern->pointers + line * grid->height,
               (size_t)grid->height * sizeof *cursors);
        for (int64_t index; (index = next_block(csr->pattern, grid, line, cursors)) >= 0; block++) {
            char *values = NULL;
            if (arrays) {
                values =
                    memset((char *)arrays->values + (size_t)block * block_bytes, 0, block_bytes);
                tw_set_index(arrays->inner, arrays->index_type, block, index);
            }
            take_block(csr, grid, line, index, cursors, values);
        }
        if (arrays)
            tw_set_index(arrays->outer, arrays->index_type, line + 1, block);
    }
    free(cursors);
    *count = block;
    return status;
}

static tw_status copy_entries(const tw_csr *csr, const tw_sparse_arrays *arrays) {
    enum { RUN = 1 << 20 };
    const tw_pattern *p = csr->pattern;
    const tw_sparse_arrays to = *arrays;
    for (int64_t row = 0; to.format != TW_COO && row <= p->rows; row++)
        tw_set_index(to.outer, to.index_type, row, p->pointers[row]);
    for (int64_t row = 0; to.format == TW_COO && row < p->rows; row++) {
        TW_TRY(tw_poll_between(p->pointers[row], p->pointers[row + 1]));
        for (int64_t i = p->pointers[row], end = p->pointers[row + 1]; i < end; i++)
            tw_set_index(to.outer, to.index_type, i, row);
    }
    const int32_t *indices = p->indices;
    const int64_t size = (int64_t)tw_dtype_size(csr->dtype);
    for (int64_t first = 0; first < to.count; first += RUN) {
        const int64_t end = tw_min(first + RUN, to.count);
        TW_TRY(tw_poll_between(first, end));
        for (int64_t i = first; i < end; i++)
            tw_set_index(to.inner, to.index_type, i, indices[i]);
        memcpy((char *)to.values + first * size, (const char *)csr->values + first * size,
               (size_t)((end - first) * size));
    }
    return TW_OK;
}

tw_status tw_sparse_count_blocks(const tw_sparse *a, int64_t block_rows, int64_t block_columns,
                                 int64_t *count) {
    TW_REQUIRE(a);
    TW_REQUIRE(count);
    TW_TRY(tw_check_blocks(tw_sparse_rows(a), tw_sparse_columns(a), block_rows, block_columns));
    const tw_csr *csr = tw_sparse_by_rows(a, false);
    tw_grid grid = {
        .lines = tw_sparse_rows(a) / block_rows, .height = block_rows, .width = block_columns};
    return csr ? walk_blocks(csr, &grid, NULL, count) : tw_null_status();
}

static tw_status check_fit(const tw_sparse *a, const char *name, int rank, const int64_t *shape,
                           tw_dtype dtype) {
    int64_t own[] = {tw_sparse_rows(a), tw_sparse_columns(a)};
    if (rank != 2 || shape[0] != own[0] || shape[1] != own[1])
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but the matrix has %s", name,
                       tw_show_shape(rank, shape).text, tw_show_shape(2, own).text);
    if (dtype != tw_sparse_dtype(a))
        return TW_FAIL(TW_ERROR_TYPE, "%s holds %s, but the matrix holds %s", name,
                       tw_dtype_name(dtype), tw_dtype_name(tw_sparse_dtype(a)));
    return TW_OK;
}

tw_status tw_sparse_to_arrays(const tw_sparse *a, const tw_sparse_arrays *arrays) {
    tw_grid grid;
    TW_REQUIRE(a);
    TW_TRY(tw_check_arrays(arrays, &grid));
    TW_TRY(
        check_fit(a, "arrays", 2, (int64_t[]){arrays->rows, arrays->columns}, arrays->value_type));
    int64_t count = tw_sparse_entries(a);
    if (arrays->format == TW_BSR)
        TW_TRY(tw_sparse_count_blocks(a, grid.height, grid.width, &count));
    if (arrays->count != count)
        return TW_FAIL(TW_ERROR_VALUE, "count is %" PRId64 ", but the matrix needs %" PRId64,
                       arrays->count, count);
    if (arrays->index_type == TW_I32 && count > INT32_MAX)
        return TW_FAIL(TW_ERROR_LIMIT, "index_type: int32 cannot count to %" PRId64, count);
    const tw_csr *csr = tw_sparse_by_rows(a, arrays->format == TW_CSC);
    if (!csr)
        return tw_null_status();
    if (arrays->format == TW_BSR)
        return walk_blocks(csr, &grid, arrays, &count);
    return copy_entries(csr, arrays);
}

static tw_status check_dense(const tw_sparse *a, const tw_tensor *dense) {
    TW_REQUIRE(a);
    TW_TRY(tw_check_output(dense, "dense"));
    return check_fit(a, "dense", dense->rank, dense->shape, dense->dtype);
}

static inline void scatter_row(const tw_csr *csr, int64_t row, const tw_tensor *dense,
                               size_t size) {
    const tw_pattern *p = csr->pattern;
    const int32_t *columns = p->indices;
    const char *values = csr->values;
    char *line = tw_matrix_at(dense, row, 0);
    const int64_t stride = dense->strides[1];
    for (int64_t i = p->pointers[row], end = p->pointers[row + 1]; i < end; i++)
        memcpy(line + columns[i] * stride, values + (size_t)i * size, size);
}

tw_status tw_sparse_scatter(const tw_sparse *a, const tw_tensor *dense) {
    TW_TRY(check_dense(a, dense));
    const tw_csr *csr = a->csr;
    const tw_tensor upright = a->transposed ? tw_tensor_transpose(dense) : *dense;
    const size_t size = tw_dtype_size(csr->dtype);
    for (int64_t row = 0; csr->pattern->entries && row < csr->pattern->rows; row++) {
        TW_TRY(tw_poll_between(row * upright.shape[1], (row + 1) * upright.shape[1]));
        if (size == 8)
            scatter_row(csr, row, &upright, 8);
        else if (size == 4)
            scatter_row(csr, row, &upright, 4);
        else
            scatter_row(csr, row, &upright, 2);
    }
    return TW_OK;
}

tw_status tw_sparse_to_dense(const tw_sparse *a, const tw_tensor *dense) {
    TW_TRY(check_dense(a, dense));
    const tw_lines lines = tw_lines_of(dense);
    const size_t size = tw_dtype_size(dense->dtype);
    const int64_t run = lines.stride == (int64_t)size ? lines.length : 1;
    for (int64_t line = 0; line < lines.count; line++) {
        TW_TRY(tw_poll_between(line * lines.length, (line + 1) * lines.length));
        for (int64_t i = 0; i < lines.length; i += run)
            memset(tw_matrix_at(dense, line, i), 0, (size_t)run * size);
    }
    return tw_sparse_scatter(a, dense);
}
