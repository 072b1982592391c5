/* The descriptor of the dense microkernels. */
#include "kernel/dense/lanes.h"
#include "kernel/dense/slabs.h"

_Static_assert(LANES <= TW_MOST_LANES, "a chunk lists a vector for each lane");

tw_gemm_kernel TW_SYMBOL(tw_gemm_lanes), TW_SYMBOL(tw_gemm_tiles), TW_SYMBOL(tw_gemm_dots);

const tw_dense_kernels TW_SYMBOL(tw_dense) = {.gemm_lanes = TW_SYMBOL(tw_gemm_lanes),
                                              .gemm_tiles = TW_SYMBOL(tw_gemm_tiles),
                                              .gemm_dots = TW_SYMBOL(tw_gemm_dots),
                                              .axpby = axpby,
                                              .add_squares = add_squares,
                                              .pack_lanes = pack_lanes,
                                              .unpack_lanes = unpack_lanes,
                                              .count_tiny_lanes = count_tiny_lanes,
                                              .potrf_lanes = potrf_lanes,
                                              .trsm_lanes = trsm_lanes,
                                              .potri_lanes = potri_lanes,
                                              .pack_slab = pack_slab,
                                              .unpack_slab = unpack_slab,
                                              .gemm_slabs = gemm_slabs,
                                              .trsm_slabs = trsm_slabs,
                                              .trsv_square = trsv_square,
                                              .potrf_square = potrf_square,
                                              .mirror_square = mirror_square,
                                              .slab_columns = SLAB_COLUMNS};
