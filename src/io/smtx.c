/* The Deep Learning Matrix Collection's format: a line "rows, columns, entries", a line of CSR row
 * pointers and a line of column indices. It holds a pattern, whose values are read as ones. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "io/formats.h"
#include "io/window.h"

/* Takes number `i` of `count`, all on one line. */
static tw_status take_index(tw_source *source, const char *what, int64_t i, int64_t count,
                            int64_t least, int64_t most, int64_t *index) {
    if (!i && tw_seek_word(source, false) == EOF)
        return TW_REFUSE(source, "the file ends where %s should be", what);
    tw_status status = tw_take_integer(source, what, least, most, index);
    if (status != TW_OK)
        return TW_FAIL(status, "%s (number %" PRId64 " of %" PRId64 ")", tw_last_error(), i + 1,
                       count);
    return i + 1 == count ? tw_end_line(source, "all that the first line announces") : TW_OK;
}

static tw_status keep(tw_array *indices, int64_t index) {
    int64_t *kept = tw_array_extend(indices, 1, sizeof *kept);
    if (!kept)
        return TW_ERROR_MEMORY;
    *kept = index;
    return TW_OK;
}

typedef struct {
    int64_t rows, columns, count; /* in the file */
    tw_window window;
    int64_t shape[2]; /* the window's */
    tw_array pointers, indices;
} reading;

static tw_status read_pointers(tw_source *source, reading *r) {
    const int64_t first = r->window.axis ? 0 : r->window.first;
    for (int64_t row = 0, pointer = 0; row <= r->rows; row++) {
        TW_TRY(take_index(source, "an smtx row pointer", row, r->rows + 1,
                          row == r->rows ? r->count : pointer, row ? r->count : 0, &pointer));
        if (row >= first && row <= first + r->shape[0])
            TW_TRY(keep(&r->pointers, pointer));
    }
    return TW_OK;
}

/* Rewrites each row pointer, as it is reached, to count only the entries in the window. */
static tw_status read_indices(tw_source *source, reading *r) {
    int64_t *pointers = r->pointers.items, passed = 0, column;
    for (int64_t entry = 0;; entry++) {
        while (passed < r->pointers.count && pointers[passed] == entry)
            pointers[passed++] = r->indices.count;
        if (entry == r->count)
            return TW_OK;
        TW_TRY(take_index(source, "a column index", entry, r->count, 0, r->columns - 1, &column));
        int64_t row = r->window.first + passed - 1;
        if (tw_enter_window(&r->window, &row, &column))
            TW_TRY(keep(&r->indices, column));
    }
}

static tw_status read_arrays(tw_source *source, reading *r) {
    TW_TRY(tw_take_integer(source, "smtx's number of rows", 0, TW_MAX_DIMENSION, &r->rows));
    TW_TRY(tw_take_integer(source, "smtx's number of columns", 0, TW_MAX_DIMENSION, &r->columns));
    TW_TRY(tw_take_integer(source, "smtx's number of entries", 0, INT64_MAX, &r->count));
    TW_TRY(tw_end_line(source, "smtx's three sizes"));
    r->shape[0] = r->rows;
    r->shape[1] = r->columns;
    r->window = tw_open_window(source, 2, r->shape);
    TW_TRY(read_pointers(source, r));
    TW_TRY(read_indices(source, r));
    if (tw_seek_word(source, true) != EOF)
        return TW_REFUSE(source, "there is more than the %" PRId64 " entries announced", r->count);
    return TW_OK;
}

tw_status tw_read_smtx(tw_source *source, tw_contents *contents) {
    reading r = {0};
    const bool has_comma = source->next[strcspn(source->next, ",\n\r")] == ',';
    source->commas = true;
    tw_status status = read_arrays(source, &r);
    if (status == TW_ERROR_FORMAT && !has_comma) {
        source->line = 1;
        status = TW_REFUSE(source, TW_NO_BANNER);
    }
    double *ones = status == TW_OK ? tw_allocate(r.indices.count, sizeof *ones) : NULL;
    for (int64_t entry = 0; ones && entry < r.indices.count; entry++)
        ones[entry] = 1;
    const tw_sparse_arrays arrays = {
        TW_CSR, r.shape[0],       r.shape[1],      1,   1, r.indices.count, TW_I64,
        TW_F64, r.pointers.items, r.indices.items, ones};
    if (status == TW_OK)
        status = ones ? tw_sparse_from_arrays(&arrays, NULL, &contents->sparse) : TW_ERROR_MEMORY;
    free(r.pointers.items);
    free(r.indices.items);
    free(ones);
    return status;
}
