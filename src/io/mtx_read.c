/* Matrix Market: a banner, comments, a line of sizes, and a line for each entry.
 *
 *     %%MatrixMarket matrix|vector coordinate|array real|integer|pattern general|symmetric|...
 *
 * Coordinates count from 1. Arrays are column-major, and hold only the lower triangle of a matrix
 * with a symmetry: without the diagonal, if it is skew. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "io/formats.h"
#include "io/window.h"
#include "thread/threads.h"

enum { MATRIX, VECTOR };
enum { COORDINATE, ARRAY };
enum { REAL, DOUBLE, FLOAT, INTEGER, UNSIGNED_INTEGER, PATTERN, COMPLEX };
enum { GENERAL, SYMMETRIC, SKEW, HERMITIAN };

typedef struct {
    int object, format, field, symmetry;
    int64_t rows, columns, count;
} header;

/* A line of the body. An array's have no indices. */
typedef struct {
    int32_t i, j;
    double value;
} triple;

/* The position of an array's element. */
typedef struct {
    int64_t i, j;
} cursor;

/* Those that are kept. */
typedef struct {
    tw_window window;
    int64_t shape[2]; /* the window's */
    tw_array rows, columns, values;
    int64_t parsed;
    cursor next;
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
        return TW_REFUSE(source, TW_NO_BANNER);
    TW_TRY(take_choice(source, "object", "matrix, vector", &h->object));
    TW_TRY(take_choice(source, "format", "coordinate, array", &h->format));
    TW_TRY(take_choice(source, "field",
                       "real, double, float, integer, unsigned-integer, pattern, complex",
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

static inline tw_status take_value(tw_source *source, const header *h, double *value) {
    if (h->field <= FLOAT)
        return tw_take_real(source, "the value", value);
    int64_t whole = 1;
    if (h->field != PATTERN)
        TW_TRY(tw_take_integer(source, "the value", h->field == INTEGER ? INT64_MIN : 0, INT64_MAX,
                               &whole));
    *value = (double)whole;
    return tw_check_exact(source, whole, true);
}

static inline tw_status parse_entry(tw_source *source, const header *h, triple *t) {
    int64_t i = 1, j = 1;
    if (h->format == COORDINATE)
        TW_TRY(tw_take_integer(source, "the row index", 1, h->rows, &i));
    if (h->format == COORDINATE && h->object == MATRIX)
        TW_TRY(tw_take_integer(source, "the column index", 1, h->columns, &j));
    TW_TRY(take_value(source, h, &t->value));
    if (h->symmetry == SKEW && h->format == COORDINATE && i == j && t->value != 0)
        return TW_REFUSE(source, "a skew-symmetric matrix has only zeros on its diagonal");
    t->i = (int32_t)(i - 1);
    t->j = (int32_t)(j - 1);
    return tw_end_line(source, h->field == PATTERN ? "a pattern's indices" : "the value");
}

static cursor top_of_column(const header *h, int64_t j) {
    return (cursor){h->symmetry == GENERAL ? 0 : j + (h->symmetry == SKEW), j};
}

static cursor next_element(const header *h, cursor at) {
    return ++at.i < h->rows ? at : top_of_column(h, at.j + 1);
}

/* Whether the window holds the element or its mirror image. */
static bool is_wanted(const header *h, const entries *e, cursor at) {
    cursor image = {at.j, at.i};
    return tw_enter_window(&e->window, &at.i, &at.j) ||
           (h->symmetry != GENERAL && tw_enter_window(&e->window, &image.i, &image.j));
}

static tw_status keep_elements(const header *h, const triple *t, int64_t count, entries *e) {
    double *values = tw_array_extend(&e->values, count, sizeof *values);
    if (!values)
        return TW_ERROR_MEMORY;
    int64_t kept = 0;
    for (int64_t k = 0; k < count; k++, e->next = next_element(h, e->next))
        if (is_wanted(h, e, e->next))
            values[kept++] = t[k].value;
    e->values.count -= count - kept;
    return TW_OK;
}

static tw_status keep_entries(const header *h, const triple *t, int64_t count, entries *e) {
    const int64_t most = h->symmetry == GENERAL ? count : 2 * count;
    int32_t *rows = tw_array_extend(&e->rows, most, sizeof *rows);
    int32_t *columns = tw_array_extend(&e->columns, most, sizeof *columns);
    double *values = tw_array_extend(&e->values, most, sizeof *values);
    if (!rows || !columns || !values)
        return TW_ERROR_MEMORY;
    int64_t kept = 0;
    for (const triple *end = t + count; t < end; t++) {
        for (int mirror = h->symmetry != GENERAL && t->i != t->j; mirror >= 0; mirror--) {
            int64_t i = mirror ? t->j : t->i, j = mirror ? t->i : t->j;
            if (!tw_enter_window(&e->window, &i, &j))
                continue;
            rows[kept] = (int32_t)i;
            columns[kept] = (int32_t)j;
            values[kept++] = mirror && h->symmetry == SKEW ? -t->value : t->value;
        }
    }
    e->rows.count = e->columns.count = e->values.count -= most - kept;
    return TW_OK;
}

static tw_status keep(const header *h, const triple *t, int64_t count, entries *e) {
    e->parsed += count;
    return (h->format == ARRAY ? keep_elements : keep_entries)(h, t, count, e);
}

enum { MAX_SLICES = 32, MIN_LINE_BYTES = 2 };

/* One buffer's lines, parsed in parallel. */
typedef struct {
    const header *h;
    triple *triples; /* enough for a buffer of the shortest lines */
    int count;
    tw_source slices[MAX_SLICES];
    struct {
        triple *first, *end; /* `end` is NULL after an error */
        int64_t lines;
    } results[MAX_SLICES];
} batch;

static void parse_slices(void *context, int thread, int team) {
    batch *b = context;
    for (int i = thread; i < b->count; i += team) {
        tw_source slice = b->slices[i];
        triple *t = b->triples + (slice.next - b->slices[0].next) / MIN_LINE_BYTES;
        b->results[i].first = t;
        for (triple one; t && tw_seek_word(&slice, true) != EOF;)
            t = parse_entry(&slice, b->h, &one) == TW_OK ? (*t = one, t + 1) : NULL;
        b->results[i].end = t;
        b->results[i].lines = slice.line;
    }
}

/* Stops before the first slice that has an error or too many entries, and at an overlong or
 * unterminated line. The serial loop goes on from there, and knows the line number for a message.
 */
static tw_status read_in_parallel(tw_source *source, batch *b, entries *e) {
    const int threads = (int)tw_min(tw_get_num_threads(), MAX_SLICES);
    while (tw_seek_word(source, true) != EOF &&
           (b->count = tw_slice_source(source, threads, b->slices))) {
        tw_team_run(b->count, parse_slices, b);
        for (int i = 0; i < b->count; i++) {
            const triple *first = b->results[i].first, *end = b->results[i].end;
            if (!end || end - first > b->h->count - e->parsed)
                return TW_OK;
            TW_TRY(keep(b->h, first, end - first, e));
            source->next = b->slices[i].end;
            source->line += b->results[i].lines;
        }
    }
    return TW_OK;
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
    batch b = {h, .triples = tw_allocate(TW_SOURCE_BYTES / MIN_LINE_BYTES, sizeof *b.triples)};
    const tw_status status = b.triples ? read_in_parallel(source, &b, e) : TW_ERROR_MEMORY;
    free(b.triples);
    TW_TRY(status);
    for (triple t; e->parsed < h->count;) {
        if (tw_seek_word(source, true) == EOF)
            return TW_REFUSE(source, "the file ends after %" PRId64 " of its %" PRId64 " entries",
                             e->parsed, h->count);
        TW_TRY(parse_entry(source, h, &t));
        TW_TRY(keep(h, &t, 1, e));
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
    entries e = {.shape = {h.rows, h.columns}, .next = top_of_column(&h, 0)};
    e.window = tw_open_window(source, 2, e.shape);
    tw_status status = read_body(source, &h, &e, contents);
    free(e.rows.items);
    free(e.columns.items);
    free(e.values.items);
    return status;
}
