/* What the graph kernels' bodies share. */
#ifndef TW_KERNEL_GRAPH_ROWS_H
#define TW_KERNEL_GRAPH_ROWS_H

#include "base/sizes.h"
#include "kernel/graph/graph.h"
#include "simd/simd.h"

enum { ENTRIES_AHEAD = 16 };

TW_INLINE vec choose(vec_bits mask, vec yes, vec no) {
    return (vec)(((vec_bits)yes & mask) | ((vec_bits)no & ~mask));
}

/* 0 < count <= LANES. Where there are masked loads, a loop keeps the mask and has no branch. */
TW_INLINE vec load_lanes(const void *p, int count) {
    if (count <= 0 || count > LANES)
        __builtin_unreachable();
    return VECTOR_BYTES >= 32 ? vec_load_part(p, count) : vec_load_up_to(p, count);
}

TW_INLINE int64_t node_ahead(const tw_adjacency *edges, int64_t entry) {
    return edges->indices[tw_min(entry + ENTRIES_AHEAD, edges->entries - 1)];
}

/* The last byte may lie on a line of its own, if the row starts within one. */
TW_INLINE void prefetch_bytes(const char *row, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += TW_CACHE_LINE)
        __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes - 1);
}

#endif
