/* The descriptor of the dense microkernels. */
#include "kernel/dense/lanes.h"
#include "kernel/dense/slabs.h"

_Static_assert(LANES <= TW_MOST_LANES, "a chunk lists a vector for each lane");

const tw_dense_kernels TW_SYMBOL(tw_dense) = {.pack_lanes = pack_lanes,
                                              .unpack_lanes = unpack_lanes,
                                              .count_tiny_lanes = count_tiny_lanes,
                                              .potrf_lanes = potrf_lanes,
                                              .trsm_lanes = trsm_lanes,
                                              .pack_slab = pack_slab,
                                              .unpack_slab = unpack_slab,
                                              .gemm_slabs = gemm_slabs,
                                              .trsm_slabs = trsm_slabs,
                                              .potrf_square = potrf_square,
                                              .slab_columns = SLAB_COLUMNS};
