/* Sparse matrices from masks of blocks. */
#include "format/mask.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "format/sparse.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static tw_status check_blocks(const tw_blocks *b) {
    TW_TRY(tw_check_dimensions(b->rows, b->columns));
    TW_TRY(tw_check_float(b->dtype, "dtype"));
    if ((unsigned)b->triangle > TW_UPPER)
        return TW_FAIL(TW_ERROR_VALUE, "triangle: %d is no tw_triangle", (int)b->triangle);
    TW_TRY(
        tw_check_mask(b->mask, "the mask", b->rows, b->columns, b->block_rows, b->block_columns));
    if (b->mask->rank != 2)
        return TW_FAIL(TW_ERROR_VALUE, "the mask must have two dimensions, not shape %s",
                       tw_show_shape(b->mask->rank, b->mask->shape).text);
    if (!b->values)
        return TW_OK;
    TW_TRY(tw_check_input(b->values, "values"));
    return tw_check_float(b->values->dtype, "values");
}

/* The values come as the whole matrix, or as the mask's blocks in row-major order. */
static tw_status check_values(const tw_blocks *b, int64_t blocks) {
    const tw_tensor *v = b->values;
    const int64_t whole[] = {b->rows, b->columns},
                  listed[] = {blocks, b->block_rows, b->block_columns};
    if (!v || tw_has_shape(v, 2, whole) || tw_has_shape(v, 3, listed))
        return TW_OK;
    return TW_FAIL(TW_ERROR_VALUE, "values has shape %s, but the matrix has %s and its blocks %s",
                   tw_show_shape(v->rank, v->shape).text, tw_show_shape(2, whole).text,
                   tw_show_shape(3, listed).text);
}

static double value_at(const tw_blocks *b, int64_t block, int64_t row, int64_t column) {
    const tw_tensor *v = b->values;
    if (!v)
        return 1;
    return tw_get_number(v->rank == 2 ? tw_matrix_at(v, row, column)
                                      : tw_matrix_at(v, block, row % b->block_rows) +
                                            column % b->block_columns * v->strides[2],
                         v->dtype);
}

/* Counts the entries, and writes them unless `csr` is NULL. */
static tw_status walk(const tw_blocks *b, const tw_pattern *mask, tw_csr *csr, int64_t *count) {
    int64_t entry = 0;
    for (int64_t row = 0; row < b->rows; row++) {
        const int64_t first = entry;
        const int64_t least = b->triangle == TW_UPPER ? row : 0;
        const int64_t most = b->triangle == TW_LOWER ? tw_min(row + 1, b->columns) : b->columns;
        const int64_t *blocks = mask->pointers + row / b->block_rows;
        for (int64_t block = blocks[0]; block < blocks[1]; block++) {
            const int64_t corner = mask->indices[block] * b->block_columns;
            const int64_t begin = tw_max(corner, least),
                          end = tw_min(corner + b->block_columns, most);
            for (int64_t column = begin; csr && column < end; column++) {
                csr->pattern->indices[entry + column - begin] = (int32_t)column;
                tw_set_real(csr->values, csr->dtype, entry + column - begin,
                            value_at(b, block, row, column));
            }
            entry += tw_max(end - begin, 0);
        }
        if (csr)
            csr->pattern->pointers[row + 1] = entry;
        TW_TRY(tw_poll_between(first, entry));
    }
    *count = entry;
    return TW_OK;
}

/* The next true column of a row, or its end. A long mask is mostly runs of zeros. */
static int64_t next_true(const char *row, int64_t stride, int64_t column, int64_t columns) {
    for (uint64_t eight; stride == 1 && column + 8 <= columns; column += 8)
        if (*(uint64_t *)memcpy(&eight, row + column, sizeof eight))
            break;
    while (column < columns && !row[column * stride])
        column++;
    return column;
}

/* Of a checked mask of rank 2. After NULL, return tw_null_status(). */
static tw_pattern *pattern_of(const tw_tensor *mask) {
    const char *data = mask->data;
    const int64_t *shape = mask->shape, *strides = mask->strides;
    tw_pattern *pattern = tw_pattern_create(shape[0], shape[1], 0);
    tw_array indices = {0};
    for (int64_t row = 0; pattern && shape[1] && row < shape[0]; row++) {
        for (int64_t column = 0; (column = next_true(data + row * strides[0], strides[1], column,
                                                     shape[1])) < shape[1];) {
            int32_t *index = tw_poll_at(indices.count) == TW_OK
                                 ? tw_array_extend(&indices, 1, sizeof *index)
                                 : NULL;
            if (!index) {
                free(indices.items);
                tw_release(pattern);
                return NULL;
            }
            *index = (int32_t)column++;
        }
        pattern->pointers[row + 1] = indices.count;
    }
    if (indices.count) {
        free(pattern->indices);
        pattern->indices = indices.items;
        pattern->entries = indices.count;
    }
    return pattern;
}

tw_status tw_sparse_from_mask(const tw_blocks *blocks, tw_sparse **out) {
    TW_REQUIRE(blocks);
    TW_REQUIRE(out);
    tw_blocks b = TW_BLOCKS_INIT;
    TW_TRY(tw_take_options(&b, blocks, "blocks"));
    TW_TRY(check_blocks(&b));
    tw_pattern *mask = pattern_of(b.mask);
    tw_status status = mask ? check_values(&b, mask->entries) : tw_null_status();
    tw_sparse *a = NULL;
    int64_t entries = 0;
    if (status == TW_OK)
        status = walk(&b, mask, NULL, &entries);
    if (status == TW_OK)
        status = tw_sparse_create(b.rows, b.columns, entries, b.dtype, &a);
    if (status == TW_OK)
        status = walk(&b, mask, a->csr, &entries);
    if (status == TW_OK)
        *out = a;
    else
        tw_sparse_free(a);
    tw_release(mask);
    return status;
}

tw_status tw_check_mask(const tw_tensor *mask, const char *name, int64_t rows, int64_t columns,
                        int64_t block_rows, int64_t block_columns) {
    TW_TRY(tw_check_input(mask, name));
    if (mask->dtype != TW_BOOL)
        return TW_FAIL(TW_ERROR_TYPE, "%s must hold bools, not %s", name,
                       tw_dtype_name(mask->dtype));
    if (tw_min(block_rows, block_columns) < 1 ||
        tw_max(block_rows, block_columns) > TW_MAX_DIMENSION)
        return TW_FAIL(TW_ERROR_VALUE, "there are no blocks of %" PRId64 " x %" PRId64, block_rows,
                       block_columns);
    const int64_t grid[] = {tw_ceil_div(rows, block_rows), tw_ceil_div(columns, block_columns)};
    if (mask->rank < 2 || memcmp(mask->shape + mask->rank - 2, grid, sizeof grid) != 0)
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s has shape %s, but %" PRId64 " x %" PRId64 " in blocks of %" PRId64
                       " x %" PRId64 " makes %s",
                       name, tw_show_shape(mask->rank, mask->shape).text, rows, columns, block_rows,
                       block_columns, tw_show_shape(2, grid).text);
    return TW_OK;
}
