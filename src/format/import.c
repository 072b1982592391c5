/* From a caller's arrays to canonical CSR. CSR is copied; other formats are bucketed by row with a
 * stable counting sort, straight into the new matrix. One vector pass then checks the copy, and
 * only if it is out of order are rows sorted and duplicates summed. */
#include "base/interrupt.h"
#include "base/memory.h"
#include "format/arrays.h"
#include "format/canonical.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

/* Finds what a vector pass has refused, for the message. */
static tw_status refuse_arrays(const tw_sparse_arrays *arrays, const tw_grid *grid) {
    TW_TRY(tw_check_indices(arrays, grid));
    return TW_FAIL(TW_ERROR_VALUE, "the arrays changed while they were being read");
}

/* Copies indices as int32, and returns whether all lie below `extent`. */
static bool copy_indices(const void *from, tw_dtype type, int64_t first, int64_t count,
                         int64_t extent, int32_t *restrict to) {
    const uint32_t last = (uint32_t)(extent - 1);
    uint32_t signs = 0;
    uint64_t high = 0;
    const int64_t narrow = type == TW_I32 ? count : 0, wide = count - narrow;
#pragma GCC unroll 4
    for (int64_t i = 0; i < narrow; i++) {
        const uint32_t index = (uint32_t)tw_get_index(from, TW_I32, first + i);
        signs |= index | (last - index);
        to[i] = (int32_t)index;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < wide; i++) {
        const uint64_t index = (uint64_t)tw_get_index(from, TW_I64, first + i);
        high |= index | ((uint64_t)(extent - 1) - index);
        to[i] = (int32_t)index;
    }
    return !(signs >> 31 | high >> 63);
}

static void copy_values(const tw_sparse_arrays *arrays, tw_csr *csr) {
    if (arrays->count)
        memcpy(csr->values, arrays->values, (size_t)arrays->count * tw_dtype_size(csr->dtype));
}

static bool copy_csr(const tw_sparse_arrays *arrays, tw_csr *csr) {
    const tw_pattern *p = csr->pattern;
    const int64_t rows = p->rows;
    int64_t *restrict pointers = p->pointers;
    for (int64_t i = 0; arrays->index_type == TW_I32 && i <= rows; i++)
        pointers[i] = tw_get_index(arrays->outer, TW_I32, i);
    if (arrays->index_type == TW_I64)
        memcpy(pointers, arrays->outer, (size_t)(rows + 1) * sizeof *pointers);
    uint64_t signs = 0;
    for (int64_t i = 0; i < rows; i++)
        signs |= (uint64_t)pointers[i + 1] | ((uint64_t)pointers[i + 1] - (uint64_t)pointers[i]);
    copy_values(arrays, csr);
    return !(signs >> 63) && pointers[0] == 0 && pointers[rows] == p->entries &&
           copy_indices(arrays->inner, arrays->index_type, 0, p->entries, p->columns, p->indices);
}

enum { BATCH = 1024, SLACK = 16 };

/* Walks the coordinates of the caller's values in any format, a batch at a time. Every pass
 * validates what it reads. */
typedef struct {
    const tw_sparse_arrays *arrays;
    const tw_grid *grid;
    int64_t first, count; /* of the batch's values */
    int64_t line;         /* that the last of them is in */
    bool rows_only;
    tw_status status;
    int32_t rows[BATCH + SLACK], columns[BATCH + SLACK];
} walker;

static void start_walk(walker *w, bool rows_only) {
    w->rows_only = rows_only;
    w->first = w->count = w->line = 0;
}

/* The line of each of `count` indices from `first` on. They are written SLACK at a time, so that
 * no branch depends on the length of a short line. */
static void expand_pointers(walker *w, int64_t first, int64_t count, int32_t *restrict lines) {
    const void *pointers = w->arrays->outer;
    const tw_dtype type = w->arrays->index_type;
    for (int64_t i = 0, line = w->line, last = w->grid->lines - 1;; line++) {
        const int64_t next = tw_max(tw_get_index(pointers, type, line + 1), first + i) - first;
        const int64_t end = next >= count || line == last ? count : next;
        do {
            for (int k = 0; k < SLACK; k++)
                lines[i + k] = (int32_t)line;
        } while ((i += SLACK) < end);
        if ((i = end) == count) {
            w->line = line;
            return;
        }
    }
}

static bool decode_blocks(walker *w) {
    const int64_t height = w->grid->height, width = w->grid->width, area = height * width;
    const int64_t first = w->first / area, count = (w->first + w->count - 1) / area + 1 - first;
    int32_t lines[BATCH + SLACK] = {0}, indices[BATCH] = {0};
    expand_pointers(w, first, count, lines);
    if (!copy_indices(w->arrays->inner, w->arrays->index_type, first, count, w->grid->extent,
                      indices))
        return false;
    int64_t i = w->first % area / width, j = w->first % width;
    for (int64_t k = 0, block = 0; k < w->count; k++) {
        w->rows[k] = (int32_t)(lines[block] * height + i);
        w->columns[k] = (int32_t)(indices[block] * width + j);
        j = j + 1 < width ? j + 1 : 0;
        i = j ? i : i + 1 < height ? i + 1 : 0;
        block += !i && !j;
    }
    return true;
}

static bool decode_batch(walker *w) {
    const tw_sparse_arrays *a = w->arrays;
    if (a->format == TW_BSR)
        return decode_blocks(w);
    int32_t *lines = a->format == TW_CSC ? w->columns : w->rows;
    int32_t *indices = a->format == TW_CSC ? w->rows : w->columns;
    if (a->format == TW_CSR || (a->format == TW_CSC && !w->rows_only))
        expand_pointers(w, w->first, w->count, lines);
    if (a->format == TW_COO &&
        !copy_indices(a->outer, a->index_type, w->first, w->count, w->grid->lines, lines))
        return false;
    return (w->rows_only && indices == w->columns) ||
           copy_indices(a->inner, a->index_type, w->first, w->count, w->grid->extent, indices);
}

static bool next_batch(walker *w) {
    w->first += w->count;
    w->count = tw_min(BATCH, w->grid->values - w->first);
    if (w->count && w->status == TW_OK)
        w->status = decode_batch(w) ? tw_poll() : refuse_arrays(w->arrays, w->grid);
    return w->count && w->status == TW_OK;
}

/* COO in row order, as most libraries give it, needs only its pointers built. False if it is not.
 */
static bool copy_ordered_coo(walker *w, tw_csr *csr) {
    const tw_pattern *p = csr->pattern;
    int64_t *restrict pointers = p->pointers;
    int32_t last = 0;
    for (start_walk(w, false); next_batch(w); last = w->rows[w->count - 1]) {
        int32_t descends = w->rows[0] < last;
        for (int64_t i = 1; i < w->count; i++)
            descends |= w->rows[i] < w->rows[i - 1];
        if (descends) {
            memset(pointers + 1, 0, (size_t)(last + 1) * sizeof *pointers);
            return false;
        }
        for (int64_t i = 0, first = w->first, count = w->count; i < count; i++)
            pointers[w->rows[i] + 1] = first + i + 1;
        memcpy(p->indices + w->first, w->columns, (size_t)w->count * sizeof *p->indices);
    }
    for (int64_t row = 0, end = 0; row < p->rows; row++)
        pointers[row + 1] = end = tw_max(end, pointers[row + 1]);
    copy_values(w->arrays, csr);
    return true;
}

static inline bool scatter_batch(const walker *w, const tw_csr *csr, size_t size) {
    enum { CACHED_ENTRIES = 1 << 17, AHEAD = 16 };
    const char *from = (const char *)w->arrays->values + (size_t)w->first * size;
    int64_t *cursors = csr->pattern->pointers + 1;
    int32_t *indices = csr->pattern->indices;
    char *values = csr->values;
    const int64_t count = w->count, entries = csr->pattern->entries;
    const int64_t foreseen = entries > CACHED_ENTRIES ? count - 2 * AHEAD : 0;
    for (int64_t i = 0; i < count; i++) {
        if (i < foreseen) {
            const int64_t later = cursors[w->rows[i + AHEAD]];
            __builtin_prefetch(cursors + w->rows[i + 2 * AHEAD], 1);
            __builtin_prefetch(indices + later, 1);
            __builtin_prefetch(values + (size_t)later * size, 1);
        }
        const int64_t place = cursors[w->rows[i]]++;
        if (place >= entries)
            return false;
        indices[place] = w->columns[i];
        memcpy(values + (size_t)place * size, from + (size_t)i * size, size);
    }
    return true;
}

/* Whether the batch rises strictly in column-major order, from `*last` on. */
static bool rises_by_columns(const walker *w, int64_t *last) {
    const int32_t *rows = w->rows, *columns = w->columns;
    int32_t falls = ((int64_t)columns[0] << 32 | rows[0]) <= *last;
    for (int64_t i = 1; i < w->count; i++)
        falls |= (columns[i] < columns[i - 1]) |
                 ((columns[i] == columns[i - 1]) & (rows[i] <= rows[i - 1]));
    *last = (int64_t)columns[w->count - 1] << 32 | rows[w->count - 1];
    return !falls;
}

/* Entries that come in column-major order, as in CSC, leave the sort `canonical`. */
static tw_status bucket_by_row(walker *w, tw_csr *csr, bool *canonical) {
    if (w->arrays->format == TW_COO && copy_ordered_coo(w, csr))
        return w->status;
    int64_t *pointers = csr->pattern->pointers;
    const size_t size = tw_dtype_size(csr->dtype);
    for (start_walk(w, true); next_batch(w);)
        for (int64_t i = 0, count = w->count; i < count; i++)
            pointers[w->rows[i] + 1]++;
    tw_counts_to_cursors(pointers, csr->pattern->rows);
    int64_t last = -1;
    *canonical = true;
    for (start_walk(w, false); next_batch(w);) {
        *canonical = *canonical && rises_by_columns(w, &last);
        if (!(size == 8   ? scatter_batch(w, csr, 8)
              : size == 4 ? scatter_batch(w, csr, 4)
                          : scatter_batch(w, csr, 2)))
            return refuse_arrays(w->arrays, w->grid);
    }
    return w->status;
}

/* A binary search of each value's row, unless the value follows its predecessor. */
static tw_status find_positions(walker *w, const tw_pattern *p, int64_t *positions) {
    int64_t place = -1;
    for (start_walk(w, false); next_batch(w);) {
        for (int64_t i = 0; i < w->count; i++) {
            const int64_t begin = p->pointers[w->rows[i]], end = p->pointers[w->rows[i] + 1];
            if (++place < begin || place >= end || p->indices[place] != w->columns[i])
                place = tw_find_entry(p, w->rows[i], w->columns[i]);
            positions[w->first + i] = place;
        }
    }
    return w->status;
}

static tw_status import(const tw_sparse_arrays *arrays, const tw_grid *grid, int64_t *positions,
                        tw_csr *csr) {
    walker w;
    w.arrays = arrays;
    w.grid = grid;
    w.status = TW_OK;
    bool canonical = false;
    if (arrays->format != TW_CSR && arrays->format != TW_COO)
        TW_TRY(tw_check_pointers(arrays, grid));
    if (arrays->format != TW_CSR)
        TW_TRY(bucket_by_row(&w, csr, &canonical));
    else if (!copy_csr(arrays, csr))
        return refuse_arrays(arrays, grid);
    if (!canonical)
        TW_TRY(tw_make_canonical(csr));
    return positions ? find_positions(&w, csr->pattern, positions) : TW_OK;
}

/* Summing zeros and ones and then clamping is a logical or. */
static tw_status import_bools(tw_sparse_arrays arrays, int64_t count, int64_t *positions,
                              tw_sparse **out) {
    double *reals = tw_allocate(count, sizeof *reals);
    if (!reals)
        return TW_ERROR_MEMORY;
    tw_get_numbers(arrays.values, TW_BOOL, 1, count, reals);
    arrays.values = reals;
    const tw_status status = tw_sparse_from_arrays(&arrays, positions, out);
    free(reals);
    TW_TRY(status);
    double *sums = (*out)->csr->values;
    for (int64_t i = 0; i < tw_sparse_entries(*out); i++)
        sums[i] = sums[i] != 0;
    return TW_OK;
}

tw_status tw_sparse_from_arrays(const tw_sparse_arrays *arrays, int64_t *positions,
                                tw_sparse **out) {
    TW_REQUIRE(arrays);
    TW_REQUIRE(out);
    tw_sparse_arrays real = *arrays;
    real.value_type = arrays->value_type == TW_BOOL ? TW_F64 : arrays->value_type;
    tw_grid grid;
    TW_TRY(tw_check_arrays(&real, &grid));
    if (arrays->value_type == TW_BOOL)
        return import_bools(real, grid.values, positions, out);
    tw_sparse *a;
    TW_TRY(tw_sparse_create(real.rows, real.columns, grid.values, real.value_type, &a));
    const tw_status status = import(arrays, &grid, positions, a->csr);
    if (status == TW_OK)
        *out = a;
    else
        tw_sparse_free(a);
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
    for (int64_t row = 0; row < rows; row++) {
        TW_TRY(tw_poll_between(row * columns, (row + 1) * columns));
        for (int64_t column = 0; column < columns; column++)
            entries += tw_get_real(tw_matrix_at(dense, row, column), dense->dtype, 0) != 0;
    }

    tw_sparse *a;
    TW_TRY(tw_sparse_create(rows, columns, entries, dense->dtype, &a));
    tw_csr *csr = a->csr;
    for (int64_t row = 0, entry = 0; row < rows; row++) {
        if (tw_poll_between(row * columns, (row + 1) * columns) != TW_OK) {
            tw_sparse_free(a);
            return TW_ERROR_INTERRUPTED;
        }
        for (int64_t column = 0; column < columns && entry < entries; column++) {
            double value = tw_get_real(tw_matrix_at(dense, row, column), dense->dtype, 0);
            csr->pattern->indices[entry] = (int32_t)column;
            tw_set_real(csr->values, csr->dtype, entry, value);
            entry += value != 0;
        }
        csr->pattern->pointers[row + 1] = entry;
    }
    *out = a;
    return TW_OK;
}
