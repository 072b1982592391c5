#include "ops/reduce/fold.h"

#include <string.h>

#include "kernel/pack/pack.h"

enum {
    CACHED_ROW_BYTES = 4096,  /* each row of a leaf has its own page, which prefetchers follow */
    UNCACHED_ROW_BYTES = 128, /* scratchpad tiles are many and small, and need small units */
    FOLDS_IN_A_RUN = 16,      /* at least, once a long row fills a vector, or halving dominates */
    L1_RUN_BYTES = 16384,    /* of runs that are converted first, or that a logsumexp reads twice */
    MOST_RUN_BYTES = 131072, /* the kernel's order is about as accurate as pairwise up to here */
    FEWEST_UNITS = 8,        /* in all, to share out, while rows are long enough to stream */
    LEAST_LOGSUMEXP_RUN = 24,
};

/* Each run costs a share of a transposition, so short ones need columns enough to fill it. */
static bool takes_whole_runs(const tw_reduce_problem *p, bool cached, int64_t rows,
                             const tw_dimension *reduced, const tw_dimension *kept) {
    const int64_t run = reduced->length, bytes = run * (int64_t)tw_dtype_size(p->working),
                  size = (int64_t)tw_dtype_size(p->input);
    const bool in_place = reduced->stride == size && p->input == p->working;
    const int64_t most = p->op == TW_LOGSUMEXP ? L1_RUN_BYTES / 4
                         : in_place && cached  ? MOST_RUN_BYTES
                                               : L1_RUN_BYTES;
    if (bytes > most || (p->op == TW_LOGSUMEXP && (!cached || run < LEAST_LOGSUMEXP_RUN)))
        return false;
    if (rows == run && bytes >= TW_LEAST_LEAF_BYTES && reduced->stride == size)
        return cached || in_place;
    const bool innermost = reduced->stride > 0 && reduced->stride < kept->stride;
    const bool adjacent = kept->stride == run * reduced->stride; /* so converted many at a time */
    return cached && innermost &&
           (kept->length >= TW_FEWEST_COLUMNS || kept->length * bytes >= CACHED_ROW_BYTES) &&
           run >= (in_place || adjacent ? TW_LEAST_WHOLE_RUN : TW_SHORTEST_RUN);
}

static tw_folding shape_folding(const tw_reduce_problem *problem, bool cached, int64_t rows,
                                const tw_dimension *reduced, const tw_dimension *kept) {
    const int64_t size = (int64_t)tw_dtype_size(problem->working);
    const int64_t most_bytes = cached ? CACHED_ROW_BYTES : UNCACHED_ROW_BYTES;
    tw_folding f = {rows, reduced->length, 1, 1, .by_runs = false};
    if (rows == 0)
        return f;
    if (takes_whole_runs(problem, cached, rows, reduced, kept))
        return (tw_folding){rows, f.run, TW_LEAST_LEAF_BYTES / size, 1, .by_runs = true};
    const bool side_by_side =
        kept->length <= most_bytes && reduced->stride == kept->length * kept->stride;
    const bool along =
        kept->length < TW_FEWEST_COLUMNS || (reduced->stride > 0 && reduced->stride < kept->stride);
    if (side_by_side)
        f.period = kept->length;
    else if (!along || (f.run < TW_SHORTEST_RUN && f.run <= kept->length))
        return f;
    for (int64_t bytes = f.period * size; 2 * bytes <= most_bytes; bytes *= 2) {
        if (2 * f.fold * (bytes < TW_LEAST_LEAF_BYTES ? 1 : FOLDS_IN_A_RUN) > f.run)
            break;
        if (f.fold >= 2 * TW_FOLDED_UNIT_ROWS &&
            problem->outputs * (rows / f.fold) < 2 * FEWEST_UNITS * TW_FOLDED_UNIT_ROWS)
            break;
        f.fold *= 2;
    }
    /* Many short runs are the long rows themselves, and need no padding. */
    if (f.fold > 1 && f.run * f.period * size <= most_bytes && rows / f.run >= TW_LEAF_ROWS)
        f.fold = f.run;
    f.period = f.fold > 1 ? f.period : 1;
    return f;
}

/* A long row stays within one run, whose last may be padded. */
static int64_t long_rows_in_run(const tw_folding *f) {
    return tw_ceil_div(f->run, f->fold);
}

static tw_folding counted(tw_folding f) {
    f.runs = f.rows ? f.rows / f.run : 0;
    f.units = f.fold == 1 ? tw_ceil_div(f.rows, TW_LEAF_ROWS)
              : f.by_runs ? f.runs
                          : tw_ceil_div(f.runs * long_rows_in_run(&f), TW_FOLDED_UNIT_ROWS);
    return f;
}

tw_folding tw_choose_folding(const tw_reduce_problem *problem, bool cached, int64_t rows,
                             const tw_dimension *reduced, const tw_dimension *kept) {
    return counted(shape_folding(problem, cached, rows, reduced, kept));
}

int64_t tw_rows_before(const tw_folding *f, int64_t unit) {
    if (unit >= f->units)
        return f->rows;
    if (f->fold == 1 || f->by_runs)
        return unit * (f->by_runs ? f->run : TW_LEAF_ROWS);
    const int64_t long_row = unit * TW_FOLDED_UNIT_ROWS, in_run = long_rows_in_run(f);
    return long_row / in_run * f->run + long_row % in_run * f->fold;
}

/* Halving starts from a power of two. */
static int64_t halved_width(const tw_folding *f) {
    return f->fold == 1 ? 1 : f->period << (64 - __builtin_clzll((uint64_t)f->fold - 1));
}

/* Whether a kernel can read such terms where they lie. Any byte passes for a bool, and 64-bit
 * arithmetic wraps alike with and without a sign. */
static bool is_readable(const tw_fold_kernel *kernel, tw_dtype dtype, int64_t stride) {
    return stride == (int64_t)tw_dtype_size(dtype) &&
           (dtype == kernel->dtype || (kernel->dtype == TW_BOOL && stride == 1) ||
            (kernel->dtype == TW_I64 && dtype == TW_U64));
}

/* The spare rows together must hold a run that is converted. */
int64_t tw_fold_width(const tw_fold_kernel *kernel, const tw_terms *t) {
    const bool converts =
        t->folding.by_runs && !is_readable(kernel, t->dtype, t->dimensions[t->rank - 1].stride);
    return tw_max(halved_width(&t->folding),
                  converts ? tw_ceil_div(t->folding.run, TW_LEAF_ROWS) : 0);
}

tw_terms tw_plain_rows(const char *data, tw_dtype dtype, const tw_dimension *rows) {
    const tw_folding f = counted((tw_folding){rows->length, rows->length, 1, 1, .by_runs = false});
    return (tw_terms){data, dtype, (int64_t)tw_dtype_size(dtype), rows, 1, f, 0, f.units, 0};
}

int64_t tw_fold_height(const tw_terms *terms) {
    const int64_t units = tw_tree_height(terms->end_unit - terms->first_unit);
    const bool nested = terms->folding.fold > 1 || terms->second_plane;
    return units + (nested ? 1 + tw_tree_height(TW_FOLDED_UNIT_LEAVES) : 0);
}

static int64_t row_bytes(const tw_fold_kernel *kernel, int64_t width) {
    return tw_scratch_size(width * (int64_t)tw_dtype_size(kernel->dtype)) + TW_SLACK;
}

int64_t tw_fold_stack_bytes(const tw_fold_kernel *kernel, int64_t width, int64_t height) {
    return (1 + TW_LEAF_ROWS + height * kernel->planes) * row_bytes(kernel, width);
}

tw_fold_stack tw_take_fold_stack(tw_tile *tile, const tw_fold_kernel *kernel, int64_t width,
                                 int64_t height) {
    const int64_t row = row_bytes(kernel, width), size = (int64_t)tw_dtype_size(kernel->dtype);
    tw_fold_stack f = {.size = size,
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

typedef struct {
    const char *rows[TW_LEAF_ROWS];
    int count;
} leaf;

static bool is_in_place(const tw_fold_stack *f, const tw_terms *t, int64_t stride, int64_t bytes) {
    return is_readable(f->tree.kernel, t->dtype, stride) && bytes >= TW_LEAST_LEAF_BYTES;
}

static bool can_widen(const tw_fold_stack *f, tw_dtype dtype, int64_t stride, int64_t bytes) {
    return f->widening && f->widening->dtype == dtype && stride == 2 &&
           bytes >= TW_LEAST_LEAF_BYTES;
}

/* Converts `count` terms at once, and adds them as rows. The last is padded. */
static void add_spare_rows(const tw_fold_stack *f, leaf *l, const tw_tree *tree, const char *from,
                           tw_dtype dtype, int64_t stride, int64_t count) {
    char *row = f->spare + l->count * tree->plane, *end = row + count * f->size;
    tree->kernel->widen(from, dtype, stride, count, row);
    for (; row + tree->bytes < end; row += tree->bytes)
        l->rows[l->count++] = row;
    l->rows[l->count++] = row;
    for (; end < row + tw_max(tree->bytes, TW_LEAST_LEAF_BYTES); end += TW_SLACK)
        memcpy(end, f->identity, TW_SLACK);
}

static inline void push_leaf(const tw_fold_stack *f, const tw_fold_kernel *kernel, leaf *l,
                             tw_tree *tree) {
    while (l->count < 2 || l->count & (l->count - 1))
        l->rows[l->count++] = f->identity;
    kernel->leaf(l->rows, l->count, tw_max(tree->bytes, TW_LEAST_LEAF_BYTES), tree->top,
                 tree->plane);
    tw_push(tree);
}

static void fold_across(const tw_fold_stack *f, const tw_terms *t, int64_t columns, tw_tree *tree) {
    const int64_t end = tw_min(t->folding.rows, t->end_unit * TW_LEAF_ROWS);
    const bool in_place = is_in_place(f, t, t->column_stride, tree->bytes);
    int64_t row = t->first_unit * TW_LEAF_ROWS;
    do {
        const bool widens =
            can_widen(f, t->dtype, t->column_stride, tree->bytes) && row + TW_LEAF_ROWS <= end;
        leaf l;
        for (l.count = 0; l.count < TW_LEAF_ROWS && row < end; row++) {
            const char *from =
                t->data + (t->rank == 1 ? row * t->dimensions->stride
                                        : tw_locate(t->dimensions, t->rank, row).stride);
            if (in_place || widens)
                l.rows[l.count++] = from;
            else
                add_spare_rows(f, &l, tree, from, t->dtype, t->column_stride, columns);
        }
        push_leaf(f, widens ? f->widening : tree->kernel, &l, tree);
    } while (row < end && tw_poll_at((int64_t)tree->count) == TW_OK);
}

/* A leaf kernel takes terms, so states of two planes go in one by one. */
static void fold_states(const tw_fold_stack *f, const tw_terms *t, int64_t columns, tw_tree *tree) {
    for (int64_t row = 0; row < t->folding.rows; row++) {
        for (int plane = 0; plane < 2; plane++)
            memcpy(tree->top + plane * tree->plane,
                   t->data + row * t->dimensions->stride + plane * t->second_plane,
                   (size_t)(columns * f->size));
        tw_push(tree);
    }
}

/* An iterator over the long rows of one period. Lengths count elements. */
typedef struct {
    const tw_terms *terms;
    const char *data;
    int64_t runs, length, width, stride; /* a run's length, and a long row's width */
    bool in_place;
    const char *start; /* of the current run */
    int64_t run, at;   /* and the elements before the next row in it */
} walk;

static void enter_run(walk *w, int64_t run) {
    w->run = run;
    w->at = 0;
    if (run < w->runs)
        w->start = w->data + tw_locate(w->terms->dimensions, w->terms->rank - 1, run).stride;
}

static void advance(walk *w, int64_t elements) {
    w->at += elements;
    if (w->at >= w->length)
        enter_run(w, w->run + 1);
}

static void halve(const tw_fold_stack *f, const tw_terms *t, tw_tree *leaves, int64_t kept) {
    const int64_t bytes = halved_width(&t->folding) * f->size;
    char *state = tw_close(leaves);
    if (bytes > leaves->bytes)
        memcpy(state + leaves->bytes, f->identity, (size_t)(bytes - leaves->bytes));
    if (bytes > leaves->bytes && leaves->kernel->planes > 1)
        memset(state + leaves->plane + leaves->bytes, 0, (size_t)(bytes - leaves->bytes));
    leaves->kernel->halve(state, bytes, kept, leaves->plane);
}

static bool is_at_whole_leaf(const walk *w) {
    const int64_t left = w->length - w->at;
    return left >= TW_LEAF_ROWS * w->width ||
           (w->length == w->width && w->runs - w->run >= TW_LEAF_ROWS);
}

static void fold_leaves(const tw_fold_stack *f, walk *w, tw_tree *units) {
    const tw_dtype dtype = w->terms->dtype;
    tw_tree leaves = tw_subtree(units, units->top, w->width * f->size);
    while (leaves.count < TW_FOLDED_UNIT_LEAVES && w->run < w->runs) {
        const bool widens = can_widen(f, dtype, w->stride, leaves.bytes) && is_at_whole_leaf(w);
        leaf l;
        for (l.count = 0; l.count < TW_LEAF_ROWS && w->run < w->runs;) {
            const char *from = w->start + w->at * w->stride;
            const int64_t left = w->length - w->at;
            const bool in_place = (w->in_place || widens) && left >= w->width;
            const int64_t count = tw_min(left, (in_place ? 1 : TW_LEAF_ROWS - l.count) * w->width);
            if (in_place)
                l.rows[l.count++] = from;
            else
                add_spare_rows(f, &l, &leaves, from, dtype, w->stride, count);
            advance(w, count);
        }
        push_leaf(f, widens ? f->widening : leaves.kernel, &l, &leaves);
    }
    halve(f, w->terms, &leaves, units->bytes);
}

/* One result for each of `count` runs of `length` terms, `apart` bytes apart. Those that need it
 * are converted first, as many at a time as stay in L1. */
static void fold_runs(const tw_fold_stack *f, const char *data, tw_dtype dtype, int64_t stride,
                      int64_t length, int64_t apart, int64_t count, char *to) {
    const tw_fold_kernel *kernel = f->tree.kernel;
    const int64_t bytes = length * f->size;
    if (is_readable(kernel, dtype, stride)) {
        kernel->runs(data, apart, count, bytes, f->identity, to, f->tree.plane);
        return;
    }
    if (can_widen(f, dtype, stride, bytes)) {
        f->widening->runs(data, apart, count, bytes, f->identity, to, f->tree.plane);
        return;
    }
    const int64_t most =
        tw_max(1, tw_min(TW_LEAF_ROWS * f->tree.plane - TW_SLACK, L1_RUN_BYTES) / bytes);
    for (int64_t first = 0; first < count; first += most) {
        const int64_t some = tw_min(most, count - first),
                      at_once = apart == length * stride ? some : 1;
        for (int64_t i = 0; i < some; i += at_once)
            kernel->widen(data + (first + i) * apart, dtype, stride, at_once * length,
                          f->spare + i * bytes);
        kernel->runs(f->spare, bytes, some, bytes, f->identity, to + first * f->size,
                     f->tree.plane);
    }
}

static void fold_by_runs(const tw_fold_stack *f, const tw_terms *t, int64_t columns,
                         tw_tree *tree) {
    const int64_t work = columns * t->folding.run;
    for (int64_t unit = t->first_unit; unit < t->end_unit; unit++) {
        fold_runs(f, t->data + tw_locate(t->dimensions, t->rank - 1, unit).stride, t->dtype,
                  t->dimensions[t->rank - 1].stride, t->folding.run, t->column_stride, columns,
                  tree->top);
        tw_push(tree);
        if (tw_poll_between(unit * work, (unit + 1) * work) != TW_OK)
            return;
    }
}

/* A unit of evenly spaced long rows, each reduced to one result. From L3, that single stream is
 * faster than a leaf's eight. The last row has `extra` more terms. */
static void fold_each_row(const tw_fold_stack *f, const walk *w, int64_t rows, int64_t apart,
                          int64_t extra, tw_tree *units) {
    const char *data = w->start + w->at * w->stride;
    const int64_t even = rows - (extra > 0);
    fold_runs(f, data, w->terms->dtype, w->stride, w->width, apart, even, units->top);
    if (extra)
        fold_runs(f, data + even * apart, w->terms->dtype, w->stride, w->width + extra, 0, 1,
                  units->top + even * f->size);
    memcpy(units->top + rows * f->size, f->identity,
           (size_t)((TW_FOLDED_UNIT_ROWS - rows) * f->size));
    units->kernel->halve(units->top, TW_FOLDED_UNIT_ROWS * f->size, f->size, units->plane);
}

/* Whether the state on top settles the one result of an `all` or an `any`. */
static bool is_decided(const tw_tree *units) {
    return units->kernel->dtype == TW_BOOL && units->bytes == 1 &&
           (*units->top != 0) == (units->kernel->op == TW_ANY);
}

/* Tries ever longer prefixes, which together are a small part of the run, and fit the spare rows.
 */
static bool is_decided_early(const tw_fold_stack *f, const walk *w, const tw_tree *units) {
    const int64_t most = tw_min(TW_LEAF_ROWS * w->width, (w->length - w->at) / 8);
    for (int64_t length = TW_LEAST_LEAF_BYTES; length <= most; length *= 4) {
        fold_runs(f, w->start + w->at * w->stride, w->terms->dtype, w->stride, length, 0, 1,
                  units->top);
        if (is_decided(units))
            return true;
    }
    return false;
}

/* At the first unit of the period that begins at `column`. */
static walk begin_walk(const tw_fold_stack *f, const tw_terms *t, int64_t column) {
    const tw_folding *folding = &t->folding;
    const int64_t period = folding->period;
    const char *data = t->data + column * t->column_stride;
    walk w = {.terms = t,
              .data = data,
              .start = data,
              .runs = folding->runs,
              .length = folding->run * period,
              .width = folding->fold * period,
              .stride = period > 1 ? t->column_stride : t->dimensions[t->rank - 1].stride};
    w.in_place = is_in_place(f, t, w.stride, w.width * f->size);
    if (t->first_unit) {
        const int64_t row = tw_rows_before(folding, t->first_unit);
        enter_run(&w, row / folding->run);
        w.at = row % folding->run * period;
    }
    return w;
}

/* The results of the period that begins at `column`. */
static void fold_along(const tw_fold_stack *f, const tw_terms *t, int64_t column, tw_tree *units) {
    walk w = begin_walk(f, t, column);
    if (units->kernel->dtype == TW_BOOL && units->bytes == 1 && is_decided_early(f, &w, units)) {
        tw_push(units);
        return;
    }
    const int64_t stretch = TW_FOLDED_UNIT_ROWS * w.width;
    const bool streams =
        t->folding.period == 1 && w.width >= TW_FOLDED_UNIT_ROWS && units->kernel->planes == 1;
    const bool rows_are_runs = w.width == w.length && t->rank == 2;
    for (int64_t unit = t->first_unit; unit < t->end_unit; unit++) {
        const int64_t left = w.length - w.at;
        if (streams && rows_are_runs) {
            const int64_t rows = tw_min(TW_FOLDED_UNIT_ROWS, w.runs - w.run);
            fold_each_row(f, &w, rows, t->dimensions->stride, 0, units);
            enter_run(&w, w.run + rows);
        } else if (streams && left >= (w.run + 1 < w.runs ? stretch : w.width)) {
            const int64_t terms = tw_min(left, stretch);
            fold_each_row(f, &w, terms / w.width, w.width * w.stride, terms % w.width, units);
            advance(&w, terms);
        } else {
            fold_leaves(f, &w, units);
        }
        const bool decided = is_decided(units);
        tw_push(units);
        if (decided || tw_poll_at((int64_t)units->count) != TW_OK)
            return;
    }
}

void tw_fold(const tw_fold_stack *f, const tw_terms *t, int64_t columns, char *to) {
    if (t->folding.by_runs || t->folding.fold == 1) {
        tw_tree tree = tw_subtree(&f->tree, to, columns * f->size);
        (t->folding.by_runs ? fold_by_runs
         : t->second_plane  ? fold_states
                            : fold_across)(f, t, columns, &tree);
        tw_close(&tree);
        return;
    }
    for (int64_t column = 0; column < columns; column += t->folding.period) {
        tw_tree units = tw_subtree(&f->tree, to + f->tree.step, t->folding.period * f->size);
        fold_along(f, t, column, &units);
        const char *state = tw_close(&units);
        for (int plane = 0; plane < units.kernel->planes; plane++)
            memcpy(to + plane * units.plane + column * f->size, state + plane * units.plane,
                   (size_t)units.bytes);
        const int64_t rows = t->folding.rows;
        if (tw_poll_between(column * rows, (column + t->folding.period) * rows) != TW_OK)
            return;
    }
}
