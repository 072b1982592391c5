/* The descriptor of the Cholesky and triangular-solve kernels. */
#include "kernel/dense/lanes.h"
#include "kernel/dense/slabs.h"

const tw_triangle_kernel TW_SYMBOL(tw_triangle) = {
    gather,     scatter,      factor_lanes, solve_lanes,   load_slab,
    store_slab, update_slabs, substitute,   factor_square, SLAB_COLUMNS};
