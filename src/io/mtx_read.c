/* Matrix Market: a banner, comments, a line of sizes, and a line for each entry.
 *
 *     %%MatrixMarket matrix|vector coordinate|array real|integer|pattern general|symmetric|...
 *
 * Coordinates count from 1. Arrays go down the columns, and hold only the lower triangle of a
 * matrix with a symmetry: without the diagonal, if it is skew. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "io/formats.h"
#include "io/window.h"

enum { MATRIX, VECTOR };
enum { COORDINATE, ARRAY };
enum { REAL, DOUBLE, INTEGER, UNSIGNED_INTEGER, PATTERN, COMPLEX };
enum { GENERAL, SYMMETRIC, SKEW, HERMITIAN };

typedef struct {
    int object, format, field, symmetry;
    int64_t rows, columns, count;
} header;

typedef struct {
    tw_window window;
    int64_t shape[2]; /* the window's */
    tw_array rows, columns, values;
} entries;

static bool spells(tw_word word, const char *text, size_t length) {
    return (size_t)word.length == length && strncasecmp(word.text, text, length) == 0;
}

/* Finds the next word among `choices`, which ", " separates. */
static tw_status take_choice(tw_source *source, const char *what, const char *choices,
                             int *choice) {
    tw_word word = tw_take_word(source);
    if (!word.length)
        return TW_REFUSE(source, "the banner lacks the %s (%s)", what, choices);
    *choice = 0;
    for (const char *name = choices; *name; name += strspn(name, ", "), ++*choice) {
        size_t length = strcspn(name, ",");
        if (spells(word, name, length))
            return TW_OK;
        name += length;
    }
    return TW_REFUSE(source, "the banner's %s is %s, which is none of: %s", what,
                     tw_quote(word).text, choices);
}

static tw_status read_banner(tw_source *source, header *h) {
    tw_word word = tw_take_word(source);
    static const char banner[] = "%%MatrixMarket";
    if (!spells(word, banner, strlen(banner)) && !spells(word, banner + 1, strlen(banner + 1)))
        return TW_REFUSE(source, "the banner begins with %s, not with %s", tw_quote(word).text,
                         banner);
    TW_TRY(take_choice(source, "object", "matrix, vector", &h->object));
    TW_TRY(take_choice(source, "format", "coordinate, array", &h->format));
    TW_TRY(take_choice(source, "field", "real, double, integer, unsigned-integer, pattern, complex",
                       &h->field));
    TW_TRY(take_choice(source, "symmetry", "general, symmetric, skew-symmetric, hermitian",
                       &h->symmetry));
    if (h->field == COMPLEX)
        return TW_REFUSE(source, "complex values are not supported");
    if (h->field == PATTERN && h->format == ARRAY)
        return TW_REFUSE(source, "an array needs values, so its field cannot be pattern");
    if (h->object == VECTOR && h->symmetry != GENERAL)
        return TW_REFUSE(source, "a vector's symmetry must be general");
    return tw_end_line(source, "the banner");
}

static tw_status read_sizes(tw_source *source, header *h) {
    if (tw_seek_word(source, true) == EOF)
        return TW_REFUSE(source, "the file ends before the line of sizes");
    h->columns = 1;
    TW_TRY(tw_take_integer(source, "the number of rows", 0, TW_MAX_DIMENSION, &h->rows));
    if (h->object == MATRIX)
        TW_TRY(tw_take_integer(source, "the number of columns", 0, TW_MAX_DIMENSION, &h->columns));
    if (h->symmetry != GENERAL && h->rows != h->columns)
        return TW_REFUSE(source,
                         "a matrix with a symmetry must be square, not %" PRId64 " x %" PRId64,
                         h->rows, h->columns);
    if (h->format == COORDINATE) {
        TW_TRY(tw_take_integer(source, "the number of entries", 0, INT64_MAX, &h->count));
        TW_TRY(tw_check_empty_rows(source, h->rows, h->count));
    } else {
        h->count = h->symmetry == GENERAL
                       ? h->rows * h->columns
                       : h->rows * (h->rows + (h->symmetry == SKEW ? -1 : 1)) / 2;
    }
    return tw_end_line(source, "the sizes");
}

static tw_status take_value(tw_source *source, const header *h, double *value) {
    int64_t whole = 1;
    if (h->field == INTEGER)
        TW_TRY(tw_take_integer(source, "the value", INT64_MIN, INT64_MAX, &whole));
    *value = (double)whole;
    if (h->field != INTEGER && h->field != PATTERN)
        TW_TRY(tw_take_real(source, "the value", value));
    if (h->field == UNSIGNED_INTEGER &&
        !(*value >= 0 && *value <= 0x1p64 && *value == floor(*value)))
        return TW_REFUSE(source, "the value %g is no unsigned integer", *value);
    return tw_end_line(source, h->field == PATTERN ? "a pattern's indices" : "the value");
}

static tw_status add_value(entries *e, double value) {
    double *added = tw_array_extend(&e->values, 1, sizeof *added);
    if (!added)
        return TW_ERROR_MEMORY;
    *added = value;
    return TW_OK;
}

static tw_status add_entry(entries *e, int64_t i, int64_t j, double value) {
    if (!tw_enter_window(&e->window, &i, &j))
        return TW_OK;
    int32_t *row = tw_array_extend(&e->rows, 1, sizeof *row);
    int32_t *column = tw_array_extend(&e->columns, 1, sizeof *column);
    if (!row || !column)
        return TW_ERROR_MEMORY;
    *row = (int32_t)i;
    *column = (int32_t)j;
    return add_value(e, value);
}

/* An array's element, as the file lists them. */
typedef struct {
    int64_t i, j;
} cursor;

static cursor top_of_column(const header *h, int64_t j) {
    return (cursor){h->symmetry == GENERAL ? 0 : j + (h->symmetry == SKEW), j};
}

static cursor next_element(const header *h, cursor at) {
    return ++at.i < h->rows ? at : top_of_column(h, at.j + 1);
}

/* Whether the window holds it or its mirror image. */
static bool is_wanted(const header *h, const entries *e, cursor at) {
    cursor image = {at.j, at.i};
    return tw_enter_window(&e->window, &at.i, &at.j) ||
           (h->symmetry != GENERAL && tw_enter_window(&e->window, &image.i, &image.j));
}

static tw_status read_entry(tw_source *source, const header *h, cursor at, entries *e) {
    int64_t i = 1, j = 1;
    double value;
    if (h->format == COORDINATE)
        TW_TRY(tw_take_integer(source, "the row index", 1, h->rows, &i));
    if (h->format == COORDINATE && h->object == MATRIX)
        TW_TRY(tw_take_integer(source, "the column index", 1, h->columns, &j));
    TW_TRY(take_value(source, h, &value));
    if (h->format == ARRAY)
        return is_wanted(h, e, at) ? add_value(e, value) : TW_OK;
    if (h->symmetry == SKEW && i == j && value != 0)
        return TW_REFUSE(source, "a skew-symmetric matrix has only zeros on its diagonal");
    if (h->symmetry != GENERAL && i != j)
        TW_TRY(add_entry(e, j - 1, i - 1, h->symmetry == SKEW ? -value : value));
    return add_entry(e, i - 1, j - 1, value);
}

static void set_element(const entries *e, int64_t i, int64_t j, double value, double *a) {
    if (tw_enter_window(&e->window, &i, &j))
        a[i * e->shape[1] + j] = value;
}

static tw_status build_dense(const header *h, const entries *e, tw_tensor *dense) {
    TW_TRY(tw_tensor_create(TW_F64, 2, e->shape, dense));
    for (int64_t j = 0; h->symmetry == SKEW && j < h->columns; j++)
        set_element(e, j, j, 0, dense->data);
    const double *values = e->values.items;
    cursor at = top_of_column(h, 0);
    for (int64_t done = 0; done < e->values.count; at = next_element(h, at)) {
        if (!is_wanted(h, e, at))
            continue;
        const double value = values[done++];
        set_element(e, at.i, at.j, value, dense->data);
        if (h->symmetry != GENERAL)
            set_element(e, at.j, at.i, h->symmetry == SKEW ? -value : value, dense->data);
    }
    return TW_OK;
}

static tw_status read_body(tw_source *source, const header *h, entries *e, tw_contents *contents) {
    cursor at = top_of_column(h, 0);
    for (int64_t done = 0; done < h->count; done++, at = next_element(h, at)) {
        if (tw_seek_word(source, true) == EOF)
            return TW_REFUSE(source, "the file ends after %" PRId64 " of its %" PRId64 " entries",
                             done, h->count);
        TW_TRY(read_entry(source, h, at, e));
    }
    if (tw_seek_word(source, true) != EOF)
        return TW_REFUSE(source, "there are more entries than the %" PRId64 " announced", h->count);
    if (h->format == ARRAY)
        return build_dense(h, e, &contents->dense);
    return tw_sparse_from_arrays(&(tw_sparse_arrays){TW_COO, e->shape[0], e->shape[1], 1, 1,
                                                     e->values.count, TW_I32, TW_F64, e->rows.items,
                                                     e->columns.items, e->values.items},
                                 NULL, &contents->sparse);
}

tw_status tw_read_mtx(tw_source *source, tw_contents *contents) {
    header h;
    TW_TRY(read_banner(source, &h));
    TW_TRY(read_sizes(source, &h));
    entries e = {.shape = {h.rows, h.columns}};
    e.window = tw_open_window(source, 2, e.shape);
    tw_status status = read_body(source, &h, &e, contents);
    free(e.rows.items);
    free(e.columns.items);
    free(e.values.items);
    return status;
}
