/* Packing stacks with a matrix in each lane, for GEMM and Cholesky. A chunk table, made once for a
 * task, maps the caller's elements to packed vectors, so the kernels serve any strides. */
#ifndef TW_OPS_GEMM_COMPACT_H
#define TW_OPS_GEMM_COMPACT_H

#include "kernel/dense/dense.h"
#include "tensor/nest.h"

/* The limit of any dimension, past which other layouts are always faster. */
enum { TW_MOST_LANE_ORDER = 64 };

/* The first packed vectors: one that takes unread elements, and one of zeros. */
enum { TW_SINK, TW_ZEROS, TW_FIRST_VECTOR };
_Static_assert(TW_FIRST_VECTOR + 4 * TW_MOST_LANE_ORDER * TW_MOST_LANE_ORDER <= UINT16_MAX,
               "chunks number the vectors of up to four matrices in 16 bits");

/* A whole matrix, by columns; or a lower triangle, by rows, and what stands above it. */
typedef enum { TW_FULL, TW_UPPER_UNREAD, TW_UPPER_ZERO, TW_SYMMETRIC } tw_storage;

typedef struct {
    int64_t rows, columns;
    tw_storage storage;
    int64_t first; /* the number of its first vector */
} tw_compact_matrix;

int64_t tw_chunk_table_bytes(tw_compact_matrix packed, int64_t lanes);

/* Makes the table in `memory`, which has that many bytes. */
tw_chunk_table tw_list_chunks(const tw_strided *m, tw_compact_matrix packed, int64_t lanes,
                              char *memory);

/* A group of vectors of matrices, `pitch` bytes apart. */
typedef struct {
    const tw_dense_kernels *kernels;
    int64_t lanes, vectors, pitch;
    char *packed;
} tw_compact_group;

/* Packs or unpacks `count` matrices that are `stride` bytes apart, and prefetches the next group.
 */
static inline void tw_move_compact(const tw_compact_group *group, const tw_chunk_table *table,
                                   char *data, tw_dtype dtype, int64_t stride, int64_t count,
                                   bool inward) {
    char *packed = group->packed;
    for (int64_t first = 0; table->count && first < count;
         first += group->lanes, packed += group->pitch) {
        const tw_lanes lanes = {data + first * stride,
                                dtype,
                                tw_min(group->lanes, count - first),
                                stride,
                                table->step,
                                stride * group->lanes * group->vectors};
        if (inward)
            group->kernels->pack_lanes(&lanes, table, packed);
        else
            group->kernels->unpack_lanes(&lanes, table, packed);
    }
}

#endif
