/* What mul is in either program, tilewise and tilewise-mpi. */
#ifndef TW_CLI_MUL_H
#define TW_CLI_MUL_H

#include "cli.h"

enum { OUTPUT, RIGHT, TRANSPOSE_A, TRANSPOSE_B, ALPHA, BIAS, RELU, MUL_OPTION_COUNT };

/* clang-format off */
#define MUL_OPTIONS                                                                                \
    [OUTPUT] = {"output", 'o', "FILE", "where C goes: .npy or .mtx, then .gz or not", WRITTEN},    \
    [RIGHT] = {"right", 0, NULL, "C = B A, not A B"},                                              \
    [TRANSPOSE_A] = {"transpose-a", 0, NULL, "use the transpose of A"},                            \
    [TRANSPOSE_B] = {"transpose-b", 0, NULL, "use the transpose of B"},                            \
    [ALPHA] = {"alpha", 0, "X", "scale the product"},                                              \
    [BIAS] = {"bias", 0, "FILE", "add a vector along the dimension that A gives", READ},           \
    [RELU] = {"relu", 0, NULL, "replace negative results by 0"}
/* clang-format on */

/* Without the bias. */
tw_epilogue epilogue_option(const arguments *args);

/* In the type that the product is computed in. A share may be NULL. */
tw_tensor read_b(const arguments *args, tw_file_share *share);
tw_tensor read_bias(const arguments *args, tw_dtype dtype, tw_file_share *share);

int summed_axis(const arguments *args, const tw_tensor *b);

/* Along the dimension that is summed, A has `k` and B has `length`. */
void check_lengths(const arguments *args, int64_t k, int64_t length);

#endif
