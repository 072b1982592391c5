#include "reduce/fold.h"

#include <string.h>

#include "kernel/kernel.h"

int64_t tw_fold_height(const tw_terms *terms) {
    const int64_t units = tw_tree_height(terms->end_unit - terms->first_unit);
    const bool nested = terms->folding.fold > 1 || terms->second_plane;
    return units + (nested ? 1 + tw_tree_height(TW_FOLDED_UNIT_LEAVES) : 0);
}

int64_t tw_fold_width(const tw_folding *folding, int64_t columns) {
    return tw_max(columns, tw_halved_width(folding));
}

static int64_t row_bytes(const tw_fold_kernel *kernel, int64_t width) {
    return tw_scratch_size(width * (int64_t)tw_dtype_size(kernel->dtype)) + TW_SLACK;
}

int64_t tw_folder_bytes(const tw_fold_kernel *kernel, int64_t width, int64_t height) {
    return (1 + TW_LEAF_ROWS + height * kernel->planes) * row_bytes(kernel, width);
}

tw_folder tw_open_folder(tw_tile *tile, const tw_fold_kernel *kernel, int64_t width,
                         int64_t height) {
    const int64_t row = row_bytes(kernel, width), size = (int64_t)tw_dtype_size(kernel->dtype);
    tw_folder f = {.size = size,
                   .identity = tw_take_scratch(tile, row),
                   .spare = tw_take_scratch(tile, TW_LEAF_ROWS * row)};
    f.tree = (tw_tree){kernel, tw_take_scratch(tile, height * kernel->planes * row),
                       row,    kernel->planes * row,
                       0,      0};
    memcpy(f.identity, &kernel->identity, (size_t)size);
    for (int64_t filled = size; filled < row; filled *= 2)
        memcpy(f.identity + filled, f.identity, (size_t)tw_min(filled, row - filled));
    return f;
}

/* A leaf in the making. */
typedef struct {
    const char *rows[TW_LEAF_ROWS];
    int count;
} leaf;

/* Whether a kernel can read such rows of `bytes` where they lie. */
static bool is_in_place(const tw_folder *f, const tw_terms *t, int64_t stride, int64_t bytes) {
    return t->dtype == f->tree.kernel->dtype && stride == f->size && bytes >= TW_LEAST_LEAF_BYTES;
}

/* Adds a row of `count` terms, converted and padded. */
static void add_spare_row(const tw_folder *f, leaf *l, const tw_tree *tree, const char *from,
                          tw_dtype dtype, int64_t stride, int64_t count) {
    char *row = f->spare + l->count * tree->plane;
    tree->kernel->widen(from, dtype, stride, count, row);
    for (int64_t at = count * f->size; at < tw_max(tree->bytes, TW_LEAST_LEAF_BYTES);
         at += TW_SLACK)
        memcpy(row + at, f->identity, TW_SLACK);
    l->rows[l->count++] = row;
}

static inline void push_leaf(const tw_folder *f, leaf *l, tw_tree *tree) {
    while (l->count < 2 || l->count & (l->count - 1))
        l->rows[l->count++] = f->identity;
    tree->kernel->leaf(l->rows, l->count, tw_max(tree->bytes, TW_LEAST_LEAF_BYTES), tree->top,
                       tree->plane);
    tw_push(tree);
}

static void fold_across(tw_folder *f, const tw_terms *t, int64_t columns, tw_tree *tree) {
    const int64_t end = tw_min(t->folding.rows, t->end_unit * TW_LEAF_ROWS);
    const bool in_place = is_in_place(f, t, t->column_stride, tree->bytes);
    int64_t row = t->first_unit * TW_LEAF_ROWS;
    f->terms_read += (end - row) * columns;
    do {
        leaf l;
        for (l.count = 0; l.count < TW_LEAF_ROWS && row < end; row++) {
            const char *from = t->data + tw_locate(t->dimensions, t->rank, row).stride;
            if (in_place)
                l.rows[l.count++] = from;
            else
                add_spare_row(f, &l, tree, from, t->dtype, t->column_stride, columns);
        }
        push_leaf(f, &l, tree);
    } while (row < end);
}

/* A leaf kernel takes terms, so states of two planes go in one by one. */
static void fold_states(tw_folder *f, const tw_terms *t, int64_t columns, tw_tree *tree) {
    for (int64_t row = 0; row < t->folding.rows; row++) {
        for (int plane = 0; plane < 2; plane++)
            memcpy(tree->top + plane * tree->plane,
                   t->data + row * t->dimensions->stride + plane * t->second_plane,
                   (size_t)(columns * f->size));
        tw_push(tree);
    }
}

/* Where the next long row of one period's terms is. */
typedef struct {
    const char *start; /* of the run */
    int64_t run, at;   /* and the elements before the row in it */
} place;

static void halve(const tw_folder *f, const tw_terms *t, tw_tree *leaves, int64_t kept) {
    const int64_t bytes = tw_halved_width(&t->folding) * f->size;
    char *state = tw_close(leaves);
    if (bytes > leaves->bytes)
        memcpy(state + leaves->bytes, f->identity, (size_t)(bytes - leaves->bytes));
    if (bytes > leaves->bytes && leaves->kernel->planes > 1)
        memset(state + leaves->plane + leaves->bytes, 0, (size_t)(bytes - leaves->bytes));
    leaves->kernel->halve(state, bytes, kept, leaves->plane);
}

/* Moves on by some elements within a run, or by whole runs from the start of one. */
static place moved_on(const tw_terms *t, const char *data, int64_t runs, place p, int64_t taken) {
    const int64_t length = t->folding.run * t->folding.period;
    p.at += taken;
    if (p.at < length)
        return p;
    p.run += p.at < 2 * length ? 1 : p.at / length;
    if (p.run < runs)
        p.start = data + tw_locate(t->dimensions, t->rank - 1, p.run).stride;
    return (place){p.start, p.run, 0};
}

/* A unit of evenly spaced long rows, each read through to one result. From the last cache, that one
 * stream is faster than a leaf's eight. */
static void fold_each_row(tw_folder *f, const char *start, int64_t apart, int64_t rows,
                          int64_t bytes, tw_tree *units) {
    units->kernel->runs(start, apart, rows, bytes, f->identity, units->top);
    memcpy(units->top + rows * f->size, f->identity,
           (size_t)((TW_FOLDED_UNIT_ROWS - rows) * f->size));
    units->kernel->halve(units->top, TW_FOLDED_UNIT_ROWS * f->size, f->size, units->plane);
    tw_push(units);
}

/* One period's results, from the terms that begin at `data`. */
static void fold_along(tw_folder *f, const tw_terms *t, const char *data, int64_t runs, place p,
                       tw_tree *units) {
    const int64_t period = t->folding.period, width = t->folding.fold * period,
                  length = t->folding.run * period;
    const int64_t stride = period > 1 ? t->column_stride : t->dimensions[t->rank - 1].stride;
    const bool in_place = is_in_place(f, t, stride, width * f->size);
    const bool streams = in_place && period == 1 && width >= TW_FOLDED_UNIT_ROWS &&
                         TW_FOLDS_RUNS(t->dtype, units->kernel->op);
    p.start = data + tw_locate(t->dimensions, t->rank - 1, p.run).stride;
    for (int64_t unit = t->first_unit; unit < t->end_unit; unit++) {
        const bool whole_runs = width == length && t->rank == 2;
        if (streams && (whole_runs || p.at + TW_FOLDED_UNIT_ROWS * width <= length)) {
            const int64_t rows = tw_min(TW_FOLDED_UNIT_ROWS, whole_runs ? runs - p.run : INT64_MAX);
            fold_each_row(f, p.start + p.at * stride,
                          whole_runs ? t->dimensions->stride : width * stride, rows, width * stride,
                          units);
            f->terms_read += rows * width;
            p = moved_on(t, data, runs, p, rows * width);
            continue;
        }
        tw_tree leaves = tw_subtree(units, units->top, width * f->size);
        while (leaves.count < TW_FOLDED_UNIT_LEAVES && p.run < runs) {
            leaf l;
            for (l.count = 0; l.count < TW_LEAF_ROWS && p.run < runs;) {
                if (in_place && p.at + width <= length)
                    l.rows[l.count++] = p.start + p.at * stride;
                else
                    add_spare_row(f, &l, &leaves, p.start + p.at * stride, t->dtype, stride,
                                  tw_min(width, length - p.at));
                f->terms_read += tw_min(width, length - p.at);
                p = moved_on(t, data, runs, p, width);
            }
            push_leaf(f, &l, &leaves);
        }
        halve(f, t, &leaves, units->bytes);
        tw_push(units);
    }
}

void tw_fold(tw_folder *f, const tw_terms *t, int64_t columns, char *to) {
    if (t->folding.by_runs) {
        f->tree.kernel->runs(t->data, t->column_stride, columns, t->folding.run * f->size,
                             f->identity, to);
        f->terms_read += columns * t->folding.run;
        return;
    }
    if (t->folding.fold == 1) {
        tw_tree tree = tw_subtree(&f->tree, to, columns * f->size);
        (t->second_plane ? fold_states : fold_across)(f, t, columns, &tree);
        tw_close(&tree);
        return;
    }
    const int64_t runs = t->folding.rows / t->folding.run,
                  row = tw_rows_before(&t->folding, t->first_unit);
    const place first = {NULL, row / t->folding.run, row % t->folding.run * t->folding.period};
    for (int64_t column = 0; column < columns; column += t->folding.period) {
        tw_tree units = tw_subtree(&f->tree, to + f->tree.step, t->folding.period * f->size);
        fold_along(f, t, t->data + column * t->column_stride, runs, first, &units);
        const char *state = tw_close(&units);
        for (int plane = 0; plane < units.kernel->planes; plane++)
            memcpy(to + plane * units.plane + column * f->size, state + plane * units.plane,
                   (size_t)units.bytes);
    }
}
