/* Pairwise combination of a stream of states, in logarithmic space. The tree is a binary counter:
 * it keeps one state for each set bit of the count, and a carry is a merge. */
#ifndef TW_OPS_REDUCE_TREE_H
#define TW_OPS_REDUCE_TREE_H

#include "kernel/reduce/reduce.h"

typedef struct {
    const tw_fold_kernel *kernel;
    char *top;           /* where the next state goes */
    int64_t plane, step; /* bytes from plane to plane, and from state to state */
    int64_t bytes;       /* in use in each plane */
    uint64_t count;
} tw_tree;

/* How many states a tree of `count` needs room for. */
static inline int64_t tw_tree_height(int64_t count) {
    return 64 - __builtin_clzll((uint64_t)count | 1);
}

static inline void tw_merge_top(tw_tree *tree) {
    tree->top -= tree->step;
    tree->kernel->merge(tree->top, tree->top + tree->step, tree->bytes, tree->plane);
}

/* Takes in the state that was written at `top`. */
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

#endif
