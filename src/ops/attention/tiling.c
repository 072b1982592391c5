#include "ops/attention/tiling.h"

#include <string.h>

#include "base/interrupt.h"
#include "tensor/tensor.h"

enum { STRETCH = 32 };

/* Long masks are mostly long runs. */
static bool is_all(const char *stretch, bool on) {
    uint64_t words[STRETCH / sizeof(uint64_t)], others = 0;
    memcpy(words, stretch, sizeof words);
    for (int i = 0; i < TW_COUNT_OF(words); i++)
        others |= words[i] ^ (on ? UINT64_MAX / 255 : 0);
    return !others;
}

/* Where runs are short, their ends cannot be predicted, so no branch depends on them. */
static tw_status encode_row(const char *row, int64_t stride, int64_t length, int64_t block_columns,
                            tw_array *runs) {
    bool on = false;
    for (int64_t begin = 0; begin < length; begin += STRETCH) {
        const int64_t end = tw_min(begin + STRETCH, length);
        if (stride == 1 && end - begin == STRETCH && is_all(row + begin, on))
            continue;
        uint32_t *edge = tw_array_extend(runs, STRETCH, sizeof *edge);
        if (!edge)
            return TW_ERROR_MEMORY;
        for (int64_t i = begin; i < end; i++) {
            const bool next = row[i * stride] != 0;
            *edge = (uint32_t)(i * block_columns);
            edge += next != on;
            on = next;
        }
        runs->count = edge - (uint32_t *)runs->items;
    }
    uint32_t *last = tw_array_extend(runs, 1, sizeof *last);
    if (last)
        *last = UINT32_MAX;
    return last ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_encode_runs(const tw_tensor *mask, int64_t block_columns, tw_array *runs) {
    const int64_t length = mask->shape[mask->rank - 1], stride = mask->strides[mask->rank - 1];
    int64_t rows = 1;
    for (int axis = 0; axis < mask->rank - 1; axis++)
        rows *= mask->shape[axis];
    for (int64_t r = 0; r < rows; r++) {
        TW_TRY(tw_poll());
        TW_TRY(
            encode_row(length ? tw_line_at(mask, r) : NULL, stride, length, block_columns, runs));
    }
    return TW_OK;
}

/* Merges the runs of the block rows that a tile lies in. `*runs` is at the first of them, and is
 * left at the next tile's first. */
static tw_status add_tile(tw_tiling *t, int64_t first, const uint32_t **runs) {
    const int64_t end = tw_min(first + t->width, t->rows), height = t->block_rows;
    const int64_t last_column = t->lower ? tw_min(end, t->columns) : t->columns;
    const uint32_t *edges[64];
    uint64_t lanes_of[64], lanes = 0;
    int count = 0;
    for (int64_t top = first / height * height; top < end; top += height, count++) {
        edges[count] = *runs;
        lanes_of[count] =
            tw_lanes_between(tw_max(top - first, 0), tw_min(top + height, end) - first);
        while (tw_min(top + height, t->rows) <= end && *(*runs)++ != UINT32_MAX)
            continue;
    }
    tw_tile_start *next = tw_array_extend(&t->starts, 1, sizeof *next);
    if (!next)
        return TW_ERROR_MEMORY;
    *next = next[-1];
    for (int64_t column = 0, edge; column < last_column; column = edge) {
        edge = last_column;
        for (int r = 0; r < count; r++) {
            lanes ^= *edges[r] == column ? lanes_of[r] : 0;
            edges[r] += *edges[r] == column;
            edge = tw_min(edge, *edges[r]);
        }
        const int64_t begin = t->upper ? tw_max(column, first) : column;
        if (!lanes || begin >= edge)
            continue;
        tw_column_span *span = tw_array_extend(&t->spans, 1, sizeof *span);
        if (!span)
            return TW_ERROR_MEMORY;
        *span = (tw_column_span){(int32_t)begin, (int32_t)edge, lanes};
        *next = (tw_tile_start){t->spans.count, next->columns_before + edge - begin};
    }
    t->most_columns = tw_max(t->most_columns, next->columns_before - next[-1].columns_before);
    return tw_poll();
}

tw_status tw_tile_runs(tw_tiling *t, const uint32_t *runs, int64_t count) {
    if (!tw_array_extend(&t->starts, 1, sizeof(tw_tile_start)))
        return TW_ERROR_MEMORY;
    *(tw_tile_start *)t->starts.items = (tw_tile_start){0};
    for (const uint32_t *end = runs + count; runs < end;)
        for (int64_t first = 0; first < t->rows; first += t->width)
            TW_TRY(add_tile(t, first, &runs));
    return TW_OK;
}

void tw_clear_tiling(tw_tiling *tiling) {
    free(tiling->starts.items);
    free(tiling->spans.items);
}
