/* Pairwise reduction of a strided view, seen as *rows* to reduce by *columns* to keep.
 *
 * Kernels vectorise across columns. Where only a few columns are adjacent in memory, `fold` rows of
 * `period` columns are read as one long row, whose accumulators are halved down to `period` results
 * afterwards. A sum along the innermost axis is the case of period 1.
 *
 * Eight rows make a *leaf*. A *unit* is one leaf, or with folding 16 leaves and their halving.
 * Units are combined by the binary tree that splits n at the greatest power of two below it. An
 * aligned run of 2^j units is a subtree, so splitting the work there changes no bit. */
#ifndef TW_OPS_REDUCE_FOLD_H
#define TW_OPS_REDUCE_FOLD_H

#include "ops/reduce/problem.h"
#include "plan/tile.h"

/* Enough leaves to amortise the halving. */
enum { TW_FOLDED_UNIT_LEAVES = 16, TW_FOLDED_UNIT_ROWS = TW_FOLDED_UNIT_LEAVES * TW_LEAF_ROWS };

enum {
    TW_LEAST_WHOLE_RUN = 4,
    TW_SHORTEST_RUN = 48,  /* below it, gathering across columns beats halving for each */
    TW_FEWEST_COLUMNS = 8, /* below it, so few lanes work that a pass for each is faster */
};

/* Strides count bytes. In a list the innermost comes last, and there is at least one. */
typedef struct {
    int64_t length, stride, out_stride;
} tw_dimension;

/* The byte offsets of the i-th point of some dimensions: in the input, and in the output. */
static inline tw_dimension tw_locate(const tw_dimension *dimensions, int rank, int64_t i) {
    tw_dimension at = {0};
    for (const tw_dimension *d = dimensions + rank; i > 0;) {
        d--;
        const int64_t outer = i < d->length ? 0 : i / d->length, index = i - outer * d->length;
        at.stride += index * d->stride;
        at.out_stride += index * d->out_stride;
        i = outer;
    }
    return at;
}

/* The innermost dimensions that are evenly spaced in the input, as one, whatever they are in the
 * output. `*rank` is left counting the others. */
static inline tw_dimension tw_line_of(const tw_dimension *dimensions, int *rank) {
    tw_dimension line = dimensions[--*rank];
    while (*rank && dimensions[*rank - 1].stride == line.length * line.stride)
        line.length *= dimensions[--*rank].length;
    return line;
}

typedef struct {
    int64_t rows, run;    /* in all, and in the innermost dimension */
    int64_t fold, period; /* a fold of 1 is none, and then the period is 1 */
    bool by_runs;         /* a unit is one contiguous run, which the kernel reduces whole */
    int64_t runs, units;
} tw_folding;

/* For `rows` rows with these innermost dimensions, on tiles with or without caches. */
tw_folding tw_choose_folding(const tw_reduce_problem *problem, bool cached, int64_t rows,
                             const tw_dimension *reduced, const tw_dimension *kept);
int64_t tw_rows_before(const tw_folding *f, int64_t unit);

typedef struct {
    const char *data; /* row 0 of the first column */
    tw_dtype dtype;
    int64_t column_stride;
    const tw_dimension *dimensions; /* of the rows */
    int rank;
    tw_folding folding;
    int64_t first_unit, end_unit;
    int64_t second_plane; /* not 0: rows are states of two planes, this far apart */
} tw_terms;

/* All of some evenly spaced, contiguous rows, such as partial results. */
tw_terms tw_plain_rows(const char *data, tw_dtype dtype, const tw_dimension *rows);

/* Combines a stream of states pairwise, in logarithmic space. It is a binary counter: it keeps one
 * state for each set bit of the count, and a carry is a merge. */
typedef struct {
    const tw_fold_kernel *kernel;
    char *top;           /* where the next state goes */
    int64_t plane, step; /* bytes from plane to plane, and from state to state */
    int64_t bytes;       /* in use in each plane */
    uint64_t count;
} tw_tree;

/* The most states that a tree of `count` holds at once. */
static inline int64_t tw_tree_height(int64_t count) {
    return 64 - __builtin_clzll((uint64_t)count | 1);
}

static inline void tw_merge_top(tw_tree *tree) {
    tree->top -= tree->step;
    tree->kernel->merge(tree->top, tree->top + tree->step, tree->bytes, tree->plane);
}

/* Adds the state that was written at `top`. */
static inline void tw_push(tw_tree *tree) {
    for (uint64_t carry = tree->count++; carry & 1; carry >>= 1)
        tw_merge_top(tree);
    tree->top += tree->step;
}

/* Combines all that was pushed, which is at least one state, into the tree's first. */
static inline char *tw_close(tw_tree *tree) {
    tree->top -= tree->step;
    for (uint64_t rest = tree->count & (tree->count - 1); rest; rest &= rest - 1)
        tw_merge_top(tree);
    return tree->top;
}

/* An empty tree whose first state will be at `base`. */
static inline tw_tree tw_subtree(const tw_tree *like, char *base, int64_t bytes) {
    return (tw_tree){like->kernel, base, like->plane, like->step, bytes, 0};
}

/* Scratch for folding: a row of the identity, eight rows for terms that need converting or padding,
 * and a stack of states. Trees nest on the stack, each leaving its result at its parent's top. */
typedef struct {
    tw_tree tree; /* the outermost, and empty */
    int64_t size; /* of an accumulator */
    char *identity, *spare;
    const tw_fold_kernel *widening; /* NULL, or one that reads 16-bit terms in place */
} tw_fold_stack;

/* The states that these terms stack up, and the accumulators that a state needs at least. */
int64_t tw_fold_height(const tw_terms *terms);
int64_t tw_fold_width(const tw_fold_kernel *kernel, const tw_terms *terms);

int64_t tw_fold_stack_bytes(const tw_fold_kernel *kernel, int64_t width, int64_t height);
tw_fold_stack tw_take_fold_stack(tw_tile *tile, const tw_fold_kernel *kernel, int64_t width,
                                 int64_t height);

/* Leaves the state of the first `columns`, which are whole periods, at `to` on the stack. It
 * returns early, with any state there, once the call has been interrupted. */
void tw_fold(const tw_fold_stack *stack, const tw_terms *terms, int64_t columns, char *to);

#endif
