/* Runs the order of terms.h: from some units of terms to one state.
 *
 * Scratch is a row of the identity, eight rows for terms that need converting or padding, and a
 * stack of states. Trees nest on the stack, each leaving its result where its parent's next state
 * goes. */
#ifndef TW_OPS_REDUCE_FOLD_H
#define TW_OPS_REDUCE_FOLD_H

#include "ops/reduce/terms.h"
#include "ops/reduce/tree.h"
#include "plan/tile.h"

typedef struct {
    const char *data; /* row 0 of the first column at hand */
    tw_dtype dtype;
    int64_t column_stride;
    const tw_dimension *dimensions; /* of the rows */
    int rank;
    tw_folding folding;
    int64_t first_unit, end_unit;
    int64_t second_plane; /* not 0: rows are states of two planes, this far apart */
} tw_terms;

typedef struct {
    tw_tree tree; /* the outermost, and empty */
    int64_t size; /* of a term */
    char *identity, *spare;
    int64_t terms_read; /* so far */
} tw_folder;

/* The states that folding these terms stacks up, and the columns that a state needs for `columns`.
 */
int64_t tw_fold_height(const tw_terms *terms);
int64_t tw_fold_width(const tw_folding *folding, int64_t columns);

int64_t tw_folder_bytes(const tw_fold_kernel *kernel, int64_t width, int64_t height);
tw_folder tw_open_folder(tw_tile *tile, const tw_fold_kernel *kernel, int64_t width,
                         int64_t height);

/* Leaves the state of the first `columns`, which are whole periods, at `to` on the folder's stack.
 */
void tw_fold(tw_folder *folder, const tw_terms *terms, int64_t columns, char *to);

#endif
