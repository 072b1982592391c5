#include "reduce/fold.h"

#include <string.h>

#include "kernel/kernel.h"

int64_t tw_fold_height(const tw_terms *terms) {
    const int64_t units = tw_tree_height(terms->end_unit - terms->first_unit);
    const bool nested = terms->folding.fold > 1 || terms->second_plane;
    return units + (nested ? 1 + tw_tree_height(TW_FOLDED_UNIT_LEAVES) : 0);
}

int64_t tw_fold_width(const tw_folding *folding, int64_t columns) {
    return tw_max(columns, folding->fold * folding->period);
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

/* Adds a row of `count` terms: where it lies if it can be, or else converted and padded. */
static inline void add_row(tw_folder *f, leaf *l, const tw_tree *tree, const char *from,
                           tw_dtype dtype, int64_t stride, int64_t count) {
    const int64_t bytes = count * f->size, whole = tw_max(tree->bytes, TW_LEAST_LEAF_BYTES);
    f->terms_read += count;
    if (dtype != tree->kernel->dtype || stride != f->size || bytes < whole) {
        char *row = f->spare + l->count * tree->plane;
        tree->kernel->widen(from, dtype, stride, count, row);
        for (int64_t at = bytes; at < whole; at += TW_SLACK)
            memcpy(row + at, f->identity, TW_SLACK);
        from = row;
    }
    l->rows[l->count++] = from;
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
    int64_t row = t->first_unit * TW_LEAF_ROWS;
    do {
        leaf l;
        for (l.count = 0; l.count < TW_LEAF_ROWS && row < end; row++)
            add_row(f, &l, tree, t->data + tw_locate(t->dimensions, t->rank, row).stride, t->dtype,
                    t->column_stride, columns);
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

/* One period's results, from the terms that begin at `data`. */
static void fold_along(tw_folder *f, const tw_terms *t, const char *data, tw_tree *units) {
    const tw_folding *folding = &t->folding;
    const int64_t width = folding->fold * folding->period, length = folding->run * folding->period;
    const int64_t stride =
        folding->period > 1 ? t->column_stride : t->dimensions[t->rank - 1].stride;
    const int64_t runs = t->rank > 1 ? folding->rows / folding->run : 1;
    int64_t run = 0, at = 0; /* and the elements before the next leaf in it */
    if (t->first_unit) {
        const int64_t row = tw_rows_before(folding, t->first_unit);
        run = row / folding->run;
        at = row % folding->run * folding->period;
    }
    for (int64_t unit = t->first_unit; unit < t->end_unit; unit++) {
        tw_tree leaves = tw_subtree(units, units->top, width * f->size);
        while (leaves.count < TW_FOLDED_UNIT_LEAVES && run < runs) {
            const char *start = data + tw_locate(t->dimensions, t->rank - 1, run).stride;
            leaf l;
            for (l.count = 0; l.count < TW_LEAF_ROWS && at < length; at += width)
                add_row(f, &l, &leaves, start + at * stride, t->dtype, stride,
                        tw_min(width, length - at));
            push_leaf(f, &l, &leaves);
            run += at >= length;
            at = at >= length ? 0 : at;
        }
        units->kernel->halve(tw_close(&leaves), leaves.bytes, units->bytes, units->plane);
        tw_push(units);
    }
}

void tw_fold(tw_folder *f, const tw_terms *t, int64_t columns, char *to) {
    if (t->folding.fold == 1) {
        tw_tree tree = tw_subtree(&f->tree, to, columns * f->size);
        (t->second_plane ? fold_states : fold_across)(f, t, columns, &tree);
        tw_close(&tree);
        return;
    }
    for (int64_t column = 0; column < columns; column += t->folding.period) {
        tw_tree units = tw_subtree(&f->tree, to + f->tree.step, t->folding.period * f->size);
        fold_along(f, t, t->data + column * t->column_stride, &units);
        const char *state = tw_close(&units);
        for (int plane = 0; plane < units.kernel->planes; plane++)
            memcpy(to + plane * units.plane + column * f->size, state + plane * units.plane,
                   (size_t)units.bytes);
    }
}
