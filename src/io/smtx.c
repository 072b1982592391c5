/* The Deep Learning Matrix Collection's format: a line "rows, columns, entries", a line of CSR row
 * pointers and a line of column indices. It holds a pattern, whose values are read as ones. */
#include <stdio.h>

#include "base/memory.h"
#include "io/formats.h"

/* Takes one of `count` numbers, all on one line. */
static tw_status take_index(tw_source *source, const char *what, int64_t count, int64_t least,
                            int64_t most, tw_array *indices) {
    if (!indices->count && tw_seek_word(source, false) == EOF)
        return TW_REFUSE(source, "the file ends where %s should be", what);
    int64_t *index = tw_array_extend(indices, 1, sizeof *index);
    if (!index)
        return TW_ERROR_MEMORY;
    tw_status status = tw_take_integer(source, what, least, most, index);
    if (status != TW_OK)
        return TW_FAIL(status, "%s (number %" PRId64 " of %" PRId64 ")", tw_last_error(),
                       indices->count, count);
    return indices->count == count ? tw_end_line(source, "all that the first line announces")
                                   : TW_OK;
}

static tw_status read_arrays(tw_source *source, tw_sparse_arrays *a, tw_array *pointers,
                             tw_array *columns) {
    source->comma_apart = true;
    TW_TRY(tw_take_integer(source, "smtx's number of rows", 0, TW_MAX_DIMENSION, &a->rows));
    TW_TRY(tw_take_integer(source, "smtx's number of columns", 0, TW_MAX_DIMENSION, &a->columns));
    TW_TRY(tw_take_integer(source, "smtx's number of entries", 0, INT64_MAX, &a->count));
    TW_TRY(tw_end_line(source, "smtx's three sizes"));
    for (int64_t row = 0, previous = 0; row <= a->rows; row++) {
        TW_TRY(take_index(source, "an smtx row pointer", a->rows + 1,
                          row == a->rows ? a->count : previous, row ? a->count : 0, pointers));
        previous = ((int64_t *)pointers->items)[row];
    }
    for (int64_t entry = 0; entry < a->count; entry++)
        TW_TRY(take_index(source, "a column index", a->count, 0, a->columns - 1, columns));
    if (tw_seek_word(source, true) != EOF)
        return TW_REFUSE(source, "there is more than the %" PRId64 " entries announced", a->count);
    a->outer = pointers->items;
    a->inner = columns->items;
    a->values = tw_allocate(a->count, sizeof(double));
    for (int64_t entry = 0; a->values && entry < a->count; entry++)
        ((double *)a->values)[entry] = 1;
    return a->values ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_read_smtx(tw_source *source, tw_contents *contents) {
    tw_array pointers = {0}, columns = {0};
    tw_sparse_arrays arrays = {.format = TW_CSR, .index_type = TW_I64, .value_type = TW_F64};
    tw_status status = read_arrays(source, &arrays, &pointers, &columns);
    if (status == TW_OK)
        status = tw_sparse_from_arrays(&arrays, NULL, &contents->sparse);
    free(pointers.items);
    free(columns.items);
    free(arrays.values);
    return status;
}
