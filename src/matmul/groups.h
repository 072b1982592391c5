/* Writes a layout's stream, a group of rows at a time, in the form of the kernel's family. */
#ifndef TW_MATMUL_GROUPS_H
#define TW_MATMUL_GROUPS_H

#include "matmul/layout.h"
#include "matmul/order.h"

typedef struct {
    tw_layout *layout;
    const int64_t *entries;       /* A's, at each of the deal's places; NULL: the same */
    const int32_t *ranks;         /* at each of the deal's places: in the part's list of columns */
    int64_t first_rank, end_rank; /* of the band at hand */
    int64_t steps;                /* so far */
} tw_stream_writer;

/* Of at most as many rows as the kernel's groups have, the longest first if they are sorted. */
tw_status tw_add_group(tw_stream_writer *writer, const tw_segment *rows, int64_t count);

#endif
