/* What reduce is in either program, tilewise and tilewise-mpi. */
#ifndef TW_CLI_REDUCE_H
#define TW_CLI_REDUCE_H

#include "cli.h"

enum { OUTPUT, OP, AXIS, KEEPDIMS, DTYPE, PARTIALS, SCALE, REDUCE_OPTION_COUNT };

/* clang-format off */
#define REDUCE_OPTIONS                                                                             \
    [OUTPUT] = {"output", 'o', "FILE", "where Y goes: .npy or .mtx, then .gz or not", WRITTEN},    \
    [OP] = {"op", 0, "NAME", "the operation (sum)"},                                               \
    [AXIS] = {"axis", 0, "LIST", "the axes, such as 0,2 or -1 (all)"},                             \
    [KEEPDIMS] = {"keepdims", 0, NULL, "keep those axes, with length 1"},                          \
    [DTYPE] = {"dtype", 0, "TYPE", "Y's type: f64, f32, f16, int32, int64 or bool"},               \
    [PARTIALS] = {"partials", 0, "TYPE", "the type that terms are combined in"},                   \
    [SCALE] = {"scale", 0, "X", "multiply the result; add to a logsumexp"}
/* clang-format on */

/* Reads X, or a share of it, and creates Y. */
tw_reduction read_reduction(const arguments *args, tw_file_share *share, tw_tensor *x,
                            tw_tensor *y);

#endif
