/* Each family's writer is given room for the most steps that the group can take, and returns those
 * that it took. */
#include "matmul/groups.h"

#include "format/arrays.h"

enum { MOST_GROUP_ROWS = 48 };

/* The writer's state, in a form that stays in registers. */
typedef struct {
    const int32_t *ranks;
    const int64_t *entries;
    void *places;
    tw_dtype place_type;
    int64_t height, first_value, first_rank, index_step, zero_rank;
} group;

static inline uint16_t index_of(const group *g, int64_t rank) {
    return (uint16_t)((rank - g->first_rank) * g->index_step);
}

/* The entry at `place` in the deal is the value of row r at that step. */
static inline void settle(const group *g, int64_t place, int64_t step, int64_t r) {
    tw_set_index(g->places, g->place_type, g->entries ? g->entries[place] : place,
                 g->first_value + step * g->height + r);
}

static int64_t write_direct(const group g, const tw_segment row, uint32_t *indices) {
    for (int64_t step = 0; step < row.count; step++) {
        indices[step] = (uint32_t)(g.ranks[row.begin + step] - g.first_rank);
        settle(&g, row.begin + step, step, 0);
    }
    return row.count;
}

static int64_t write_sparse(const group g, const tw_segment *rows, uint16_t *indices) {
    const int64_t steps = rows[0].count;
    for (int64_t r = 0; r < g.height; r++) {
        const tw_segment row = rows[r];
        int64_t step = 0;
        for (; step < row.count; step++) {
            indices[step * g.height + r] = index_of(&g, g.ranks[row.begin + step]);
            settle(&g, row.begin + step, step, r);
        }
        for (; step < steps; step++)
            indices[step * g.height + r] = index_of(&g, g.zero_rank);
    }
    return steps;
}

/* First the ranks that both rows name, then the others of each. A row is merged against the other,
 * without branches on the ranks. */
static int64_t write_pair(const group g, const tw_segment *rows, uint16_t *indices) {
    const int64_t shared = rows[0].shared, steps = tw_max(rows[0].count, rows[1].count);
    const int64_t end[2] = {rows[0].begin + rows[0].count, rows[1].begin + rows[1].count};
    int64_t at[2] = {rows[0].begin, rows[1].begin}, own[2] = {shared, shared};
    for (int64_t both = 0; both < shared;) {
        const int32_t rank[2] = {g.ranks[at[0]], g.ranks[at[1]]};
        const bool same = rank[0] == rank[1];
        for (int r = 0; r < 2; r++) {
            /* The row that waits writes its next step too, which it will write again. */
            const int64_t step = same || own[r] == steps ? both : own[r];
            indices[2 * step + r] = index_of(&g, rank[r]);
            settle(&g, at[r], step, r);
            own[r] += rank[r] < rank[!r];
            at[r] += rank[r] <= rank[!r];
        }
        both += same;
    }
    for (int r = 0; r < 2; r++) {
        for (; at[r] < end[r]; at[r]++, own[r]++) {
            indices[2 * own[r] + r] = index_of(&g, g.ranks[at[r]]);
            settle(&g, at[r], own[r], r);
        }
        for (; own[r] < steps; own[r]++)
            indices[2 * own[r] + r] = index_of(&g, g.zero_rank);
    }
    return steps;
}

/* A step's window starts on a multiple of `alignment`, at or before the least rank left, and every
 * row whose next entry lies in it takes that entry. The dense family's window is one rank. */
static inline int64_t write_windows(const group g, tw_segment *rows, int64_t window,
                                    int64_t alignment, uint16_t *indices) {
    int32_t next[MOST_GROUP_ROWS];
    for (int64_t r = 0; r < g.height; r++)
        next[r] = rows[r].count ? g.ranks[rows[r].begin] : INT32_MAX;
    for (int64_t step = 0;; step++) {
        int32_t least = INT32_MAX;
        for (int64_t r = 0; r < g.height; r++)
            least = next[r] < least ? next[r] : least;
        if (least == INT32_MAX)
            return step;
        const int64_t start = least - ((least - g.first_rank) & (alignment - 1));
        const int64_t end = tw_min(start + window, INT32_MAX);
        uint8_t *offsets = (uint8_t *)indices;
        indices += window > 1 ? g.height / 2 : 0;
        *indices++ = index_of(&g, start);
        for (int64_t r = 0; r < g.height; r++) {
            if (window > 1)
                offsets[r] = next[r] < end ? (uint8_t)(next[r] - start) : 0;
            if (next[r] < end) {
                settle(&g, rows[r].begin++, step, r);
                next[r] = --rows[r].count ? g.ranks[rows[r].begin] : INT32_MAX;
            }
        }
    }
}

static int64_t write_group(const group g, const tw_kernel *kernel, tw_segment *rows,
                           void *indices) {
    switch (kernel->family) {
    case TW_DIRECT: return write_direct(g, rows[0], indices);
    case TW_DENSE: return write_windows(g, rows, 1, 1, indices);
    case TW_WINDOW: return write_windows(g, rows, kernel->window, kernel->rows, indices);
    default: return kernel->sharing ? write_pair(g, rows, indices) : write_sparse(g, rows, indices);
    }
}

tw_status tw_add_group(tw_stream_writer *w, const tw_segment *given, int64_t count) {
    tw_layout *layout = w->layout;
    const tw_kernel *kernel = layout->choice.kernel;
    const size_t index_bytes = (size_t)tw_index_bytes(kernel);
    tw_segment rows[MOST_GROUP_ROWS];
    int64_t room = 0;
    for (int r = 0; r < 2 || r < kernel->rows; r++) { /* write_pair reads two */
        rows[r] = r < count ? given[r] : (tw_segment){.row = TW_NO_ROW};
        room += rows[r].count;
    }
    void *indices = tw_array_extend(&layout->indices, room, index_bytes);
    uint32_t *its_steps = tw_array_extend(&layout->steps, 1, sizeof *its_steps);
    uint16_t *its_rows = tw_array_extend(&layout->rows, kernel->rows, sizeof *its_rows);
    uint16_t *its_shared = tw_array_extend(&layout->shared, kernel->sharing, sizeof *its_shared);
    if (!indices || !its_steps || !its_rows || !its_shared)
        return TW_ERROR_MEMORY;
    for (int r = 0; r < kernel->rows; r++)
        its_rows[r] = rows[r].row;
    if (kernel->sharing)
        *its_shared = given[0].shared;
    const group g = {w->ranks,       w->entries,
                     layout->places, layout->place_type,
                     kernel->rows,   w->steps * kernel->rows,
                     w->first_rank,  tw_index_step(&layout->choice),
                     w->end_rank};
    *its_steps = (uint32_t)write_group(g, kernel, rows, indices);
    layout->indices.count = w->steps += *its_steps;
    return TW_OK;
}
