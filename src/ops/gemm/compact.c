#include "ops/gemm/compact.h"

#include <stdlib.h>

int64_t tw_chunk_table_bytes(tw_compact_matrix p, int64_t lanes) {
    const int64_t chunks =
        tw_max(p.rows * tw_ceil_div(p.columns, lanes), p.columns * tw_ceil_div(p.rows, lanes));
    return tw_round_up(chunks * (int64_t)sizeof(tw_chunk), TW_CACHE_LINE);
}

static int64_t vector_of(const tw_compact_matrix *p, int64_t row, int64_t column) {
    if (p->storage == TW_FULL)
        return p->first + column * p->rows + row;
    if (column > row && p->storage != TW_SYMMETRIC)
        return p->storage == TW_UPPER_ZERO ? TW_ZEROS : TW_SINK;
    const int64_t i = tw_max(row, column);
    return p->first + i * (i + 1) / 2 + tw_min(row, column);
}

/* Chunks run along the smaller stride, and across lines where those are contiguous. A ragged chunk
 * overlaps the one before, to be whole. */
tw_chunk_table tw_list_chunks(const tw_strided *m, tw_compact_matrix p, int64_t lanes,
                              char *memory) {
    const bool down =
        p.columns == 1 || (p.rows > 1 && (!m->column || llabs(m->row) < llabs(m->column)));
    const int64_t all = p.rows * p.columns, length = down ? p.rows : p.columns;
    const int64_t step = all == 1 ? (int64_t)tw_dtype_size(m->dtype) : down ? m->row : m->column;
    const int64_t pitch = down ? m->column : m->row, span = pitch == length * step ? all : length;
    tw_chunk_table table = {(tw_chunk *)memory, 0, step};
    for (int64_t start = 0, at = 0; start < all; start += span, at += pitch)
        for (int64_t next = 0; next < span; next += lanes) {
            const int64_t first = tw_max(0, tw_min(next, span - lanes));
            tw_chunk *chunk = &table.chunks[table.count];
            *chunk = (tw_chunk){at + first * step, (int32_t)tw_min(lanes, span), false, {0}};
            int64_t line = (start + first) / length, place = (start + first) % length, most = 0;
            for (int64_t j = 0; j < tw_min(lanes, span); j++) {
                const int64_t vector = vector_of(&p, down ? place : line, down ? line : place);
                chunk->vectors[j] = (uint16_t)vector;
                most = tw_max(most, vector);
                if (++place == length)
                    place = 0, line++;
            }
            chunk->blank = most < TW_FIRST_VECTOR;
            table.count += !chunk->blank || p.storage != TW_UPPER_UNREAD;
        }
    return table;
}
