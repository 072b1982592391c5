/* A set's kernels for triangles. They are compiled apart from the rest of it, as they share little.
 */
#include "kernel/body/lanes.h"
#include "kernel/body/slabs.h"

const tw_triangle_kernel TW_SYMBOL(tw_triangle) = {
    gather,     scatter,      factor_lanes, solve_lanes,   load_slab,
    store_slab, update_slabs, substitute,   factor_square, SLAB_COLUMNS};
