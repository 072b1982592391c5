/* A layout is built sweep by sweep: list the rows' segments in the band, put them in order, and
 * write their groups. */
#include "matmul/layout.h"

#include <string.h>

#include "matmul/order.h"

/* In balancing parts, what starting and storing a row costs, counted in entries. */
enum { ROW_WEIGHT = 3 };

typedef struct {
    const tw_profile *profile;
    tw_layout *layout;
    int64_t steps;                /* so far */
    int64_t first_rank;           /* of the band at hand */
    tw_segment *rows;             /* of the block at hand, each at that band */
    tw_segment *listed, *sorting; /* those in its sweep */
    tw_signature *signatures;
    uint64_t *named; /* a bit for each rank of a band, all zero between uses */
} builder;

static uint16_t packed_index(const builder *b, int64_t rank) {
    return (uint16_t)((rank - b->first_rank) * tw_index_step(&b->layout->choice));
}

/* Each of these appends a group's indices, and returns its steps, or -1 when memory runs out. */

static int64_t add_direct(builder *b, const tw_segment *row) {
    const int32_t *from =
        b->layout->choice.packed ? b->profile->ranks : b->profile->pattern->indices;
    uint32_t *indices = tw_array_extend(&b->layout->indices, row->count, sizeof *indices);
    if (!indices)
        return -1;
    memcpy(indices, from + row->begin, row->count * sizeof *indices);
    return row->count;
}

static int64_t add_sparse(builder *b, const tw_segment *rows, int64_t count, int64_t zero_rank) {
    const int64_t height = b->layout->choice.kernel->rows, steps = rows[0].count;
    uint16_t *indices = tw_array_extend(&b->layout->indices, steps * height, sizeof *indices);
    if (!indices)
        return -1;
    for (int64_t r = 0; r < height; r++) {
        int64_t step = 0;
        for (; r < count && step < rows[r].count; step++)
            indices[step * height + r] = packed_index(b, b->profile->ranks[rows[r].begin + step]);
        for (; step < steps; step++)
            indices[step * height + r] = packed_index(b, zero_rank);
    }
    return steps;
}

/* First the ranks that both rows name, then the others of each. */
static int64_t add_pair(builder *b, const tw_segment *rows, int64_t count, int64_t zero_rank) {
    const tw_segment pair[2] = {rows[0], count > 1 ? rows[1] : (tw_segment){0}};
    const int64_t shared = rows[0].shared, steps = tw_max(pair[0].count, pair[1].count);
    uint16_t *indices = tw_array_extend(&b->layout->indices, 2 * steps, sizeof *indices);
    uint16_t *its_shared = tw_array_extend(&b->layout->shared, 1, sizeof *its_shared);
    if (!indices || !its_shared)
        return -1;
    *its_shared = (uint16_t)shared;
    const int32_t *first = b->profile->ranks + pair[0].begin,
                  *second = b->profile->ranks + pair[1].begin;
    for (int64_t i = 0, j = 0, both = 0; i < pair[0].count || j < pair[1].count;) {
        const int64_t x = i < pair[0].count ? first[i] : zero_rank;
        const int64_t y = j < pair[1].count ? second[j] : zero_rank;
        const bool share = x == y && both < shared;
        if (share)
            indices[2 * both + 1] = packed_index(b, x);
        indices[share    ? 2 * both
                : x <= y ? 2 * (shared + i - both)
                         : 2 * (shared + j - both) + 1] = packed_index(b, tw_min(x, y));
        both += share;
        i += x <= y;
        j += share || x > y;
    }
    const int shorter = pair[1].count < pair[0].count;
    for (int64_t step = pair[shorter].count; step < steps; step++)
        indices[2 * step + shorter] = packed_index(b, zero_rank);
    return steps;
}

static int64_t add_dense(builder *b, const tw_segment *rows, int64_t count) {
    int64_t steps = 0;
    for (const tw_segment *row = rows; row < rows + count; row++) {
        for (int64_t entry = row->begin; entry < row->begin + row->count; entry++) {
            int64_t place = b->profile->ranks[entry] - b->first_rank;
            steps += !(b->named[place / 64] >> place % 64 & 1);
            b->named[place / 64] |= 1ULL << place % 64;
        }
    }
    uint16_t *indices = tw_array_extend(&b->layout->indices, steps, sizeof *indices);
    if (!indices)
        return -1;
    for (int64_t word = 0, step = 0; step < steps; word++)
        for (; b->named[word]; b->named[word] &= b->named[word] - 1)
            indices[step++] =
                packed_index(b, b->first_rank + word * 64 + __builtin_ctzll(b->named[word]));
    return steps;
}

static tw_status add_group(builder *b, const tw_segment *rows, int64_t count, int64_t end_rank) {
    const tw_kernel *kernel = b->layout->choice.kernel;
    int64_t steps = kernel->family == TW_DIRECT  ? add_direct(b, rows)
                    : kernel->family == TW_DENSE ? add_dense(b, rows, count)
                    : kernel->sharing            ? add_pair(b, rows, count, end_rank)
                                                 : add_sparse(b, rows, count, end_rank);
    uint32_t *its_steps = tw_array_extend(&b->layout->steps, 1, sizeof *its_steps);
    uint16_t *its_rows = tw_array_extend(&b->layout->rows, kernel->rows, sizeof *its_rows);
    if (steps < 0 || !its_steps || !its_rows)
        return TW_ERROR_MEMORY;
    *its_steps = (uint32_t)steps;
    for (int r = 0; r < kernel->rows; r++)
        its_rows[r] = r < count ? rows[r].row : TW_NO_ROW;
    b->steps += steps;
    return TW_OK;
}

static tw_status begin_sweep(builder *b, int64_t band) {
    tw_band_sweep *sweep = tw_array_extend(&b->layout->sweeps, 1, sizeof *sweep);
    if (!sweep)
        return TW_ERROR_MEMORY;
    *sweep = (tw_band_sweep){band, b->layout->steps.count, b->steps};
    return TW_OK;
}

static tw_status add_sweep(builder *b, int64_t first_row, int64_t rows, int64_t band) {
    const tw_choice *choice = &b->layout->choice;
    const int64_t *ends = b->profile->pattern->pointers + first_row + 1;
    const int64_t end_rank = tw_band_begin(b->profile->used, choice->bands, band + 1);
    b->first_rank = tw_band_begin(b->profile->used, choice->bands, band);

    int64_t count = 0;
    for (tw_segment *row = b->rows; row < b->rows + rows; row++) {
        int64_t entry = row->begin += row->count;
        while (entry < ends[row->row] && b->profile->ranks[entry] < end_rank)
            entry++;
        row->count = (uint32_t)(entry - row->begin);
        if (row->count || choice->kernel->family == TW_DIRECT)
            b->listed[count++] = *row;
    }
    if (choice->sorted)
        tw_sort_by_length(b->listed, count, b->sorting);
    if (choice->kernel->sharing)
        tw_pair_up(b->profile->ranks, b->listed, count, b->sorting, b->signatures);
    for (int64_t i = 0; (band == 0 || band == choice->bands - 1) && count < rows; i++)
        if (!b->rows[i].count)
            b->listed[count++] = b->rows[i];

    if (count)
        TW_TRY(begin_sweep(b, band));
    for (int64_t i = 0; i < count; i += choice->kernel->rows)
        TW_TRY(add_group(b, b->listed + i, tw_min(choice->kernel->rows, count - i), end_rank));
    return TW_OK;
}

static tw_status begin_block(builder *b, int64_t first_row) {
    tw_block *block = tw_array_extend(&b->layout->blocks, 1, sizeof *block);
    if (!block)
        return TW_ERROR_MEMORY;
    *block = (tw_block){first_row, b->layout->sweeps.count};
    return TW_OK;
}

static tw_status add_part(builder *b, int64_t first_row, int64_t rows) {
    const tw_choice *choice = &b->layout->choice;
    const int64_t blocks = tw_ceil_div(rows, choice->block_rows);
    const int64_t grain = choice->block_rows % TW_GRAIN ? 1 : TW_GRAIN;
    for (int64_t block = 0; block < blocks; block++) {
        int64_t begin = first_row + tw_cut(rows, grain, blocks, block);
        int64_t count = first_row + tw_cut(rows, grain, blocks, block + 1) - begin;
        TW_TRY(begin_block(b, begin));
        for (int64_t i = 0; i < count; i++)
            b->rows[i] = (tw_segment){b->profile->pattern->pointers[begin + i], 0, (uint16_t)i, 0};
        for (int64_t band = 0; band < choice->bands; band++)
            TW_TRY(add_sweep(b, begin, count, band));
    }
    return TW_OK;
}

/* The row nearest to an equal share of the weight. */
static int64_t part_begin(const tw_pattern *pattern, int64_t parts, int64_t part) {
    const int64_t weight = tw_share(pattern->entries + ROW_WEIGHT * pattern->rows, parts, part);
    int64_t low = 0, high = pattern->rows;
    while (low < high) {
        int64_t row = low + (high - low) / 2;
        if ((pattern->pointers[row] + pattern->pointers[row + 1]) / 2 + ROW_WEIGHT * row < weight)
            low = row + 1;
        else
            high = row;
    }
    int64_t grain = tw_grain_for(pattern->rows / 4, parts);
    return part == parts ? pattern->rows : tw_min(pattern->rows, (low + grain / 2) / grain * grain);
}

static tw_status add_parts(builder *b) {
    tw_layout *layout = b->layout;
    const tw_pattern *pattern = b->profile->pattern;
    const int64_t parts = layout->choice.parts;
    for (int64_t part = 0; part < parts; part++) {
        int64_t begin = part_begin(pattern, parts, part);
        layout->first_blocks[part] = layout->blocks.count;
        TW_TRY(add_part(b, begin, part_begin(pattern, parts, part + 1) - begin));
    }
    layout->first_blocks[parts] = layout->blocks.count;
    TW_TRY(begin_block(b, pattern->rows));
    TW_TRY(begin_sweep(b, layout->choice.bands));
    if (layout->choice.kernel->family == TW_DIRECT) {
        uint32_t *beyond = tw_array_extend(&layout->indices, TW_STEPS_AHEAD, sizeof *beyond);
        if (!beyond)
            return TW_ERROR_MEMORY;
        memset(beyond, 0, TW_STEPS_AHEAD * sizeof *beyond);
    }
    tw_array_trim(&layout->shared, sizeof(uint16_t));
    tw_array_trim(&layout->blocks, sizeof(tw_block));
    tw_array_trim(&layout->sweeps, sizeof(tw_band_sweep));
    tw_array_trim(&layout->steps, sizeof(uint32_t));
    tw_array_trim(&layout->rows, sizeof(uint16_t));
    tw_array_trim(&layout->indices, (size_t)tw_index_bytes(layout->choice.kernel));
    return TW_OK;
}

tw_status tw_lay_out(const tw_profile *profile, const tw_choice *choice, tw_layout *layout) {
    const int64_t listed = choice->packed ? profile->used : 0;
    layout->choice = *choice;
    layout->used = profile->used;
    layout->widest_band = tw_widest_band(profile->used, choice->bands);
    layout->columns = tw_allocate(listed, sizeof *layout->columns);
    layout->first_blocks = tw_allocate(choice->parts + 1, sizeof *layout->first_blocks);
    tw_segment *segments = tw_allocate(3 * choice->block_rows, sizeof *segments);
    uint64_t *named = tw_allocate_zeros(layout->widest_band / 64 + 1, sizeof *named);
    tw_signature *signatures = tw_allocate(choice->block_rows, sizeof *signatures);
    tw_status status = TW_ERROR_MEMORY;
    if (layout->columns && layout->first_blocks && segments && signatures && named) {
        memcpy(layout->columns, profile->columns, (size_t)listed * sizeof *layout->columns);
        status = add_parts(&(builder){.profile = profile,
                                      .layout = layout,
                                      .rows = segments,
                                      .listed = segments + choice->block_rows,
                                      .sorting = segments + 2 * choice->block_rows,
                                      .signatures = signatures,
                                      .named = named});
    }
    free(segments);
    free(signatures);
    free(named);
    return status;
}

void tw_clear_layout(tw_layout *layout) {
    free(layout->columns);
    free(layout->first_blocks);
    free(layout->blocks.items);
    free(layout->sweeps.items);
    free(layout->steps.items);
    free(layout->rows.items);
    free(layout->shared.items);
    free(layout->indices.items);
    *layout = (tw_layout){0};
}

int64_t tw_layout_bytes(const tw_layout *layout) {
    const tw_choice *choice = &layout->choice;
    return (choice->packed ? layout->used : 0) * (int64_t)sizeof *layout->columns +
           (choice->parts + 1) * (int64_t)sizeof *layout->first_blocks +
           layout->blocks.count * (int64_t)sizeof(tw_block) +
           layout->sweeps.count * (int64_t)sizeof(tw_band_sweep) +
           layout->steps.count * (int64_t)sizeof(uint32_t) +
           (layout->rows.count + layout->shared.count) * (int64_t)sizeof(uint16_t) +
           layout->indices.count * tw_index_bytes(choice->kernel);
}

int64_t tw_layout_value_bytes(const tw_layout *layout) {
    return tw_sweep_at(layout, layout->sweeps.count - 1)->first_step * layout->choice.kernel->rows *
           tw_element_bytes(&layout->choice);
}
