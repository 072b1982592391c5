/* The SDDMM microkernels of one instruction set and type: their descriptors and their list. */
#include "kernel/sddmm/bodies.h"

ROWS(KERNEL, direct_1);
TILES(KERNEL, dense, MOST_TILE_VECTORS);
#if VECTOR_BYTES == 64
TILES(KERNEL, blocks_8, 2);
TILES(KERNEL, blocks_4, 1);
#endif

const tw_kernel *const TW_SYMBOL(tw_sddmm)[] = {&direct_1, &dense,
#if VECTOR_BYTES == 64
                                                &blocks_8, &blocks_4,
#endif
                                                NULL};
