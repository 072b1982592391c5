/* A block is encoded in three steps: cut its rows into segments, one for each band where they have
 * entries; put each band's in order; and write their groups. */
#include "sparse/sweeps.h"

#include <string.h>

#include "base/interrupt.h"
#include "thread/threads.h"

/* Fewer are encoded before another thread would be awake. */
enum { ENTRIES_A_THREAD = 1 << 13 };

enum { LONGEST_RUN = 1 << 16 }; /* of entries that are merged, so that there are polls between */

typedef struct {
    tw_segment segment;
    int64_t band;
} banded_segment;

typedef struct {
    int64_t first_rank;    /* in the part at hand */
    int64_t first_segment; /* of the block at hand */
} band_list;

typedef struct {
    int64_t begin, end;
} range;

/* One range of cells. */
typedef struct {
    _Alignas(TW_CACHE_LINE) tw_layout own; /* its configuration and stream, counted from 0 */
    range cells;
    tw_array runs; /* the ranges of entries that it has placed */
    tw_group_encoder writer;
    band_list *bands;       /* and one more */
    tw_array cut, segments; /* of the block at hand: by row, and by band */
    tw_segment *listed;     /* those in the sweep at hand */
    tw_row_scratch scratch;
    tw_array flags; /* where its `in_both` points */
    tw_status status;
    int64_t first_place; /* of its stream, once joined */
    uint8_t first_byte;  /* of `filled`, which it shares with the builders before it */
} builder;

typedef struct {
    tw_layout *layout;
    const tw_row_piece *pieces;
    const int32_t *const *ranks;
    builder *builders;
    int64_t shares;
} job;

static tw_status begin_sweep(tw_layout *layout, int64_t band) {
    tw_band_sweep *sweep = tw_array_extend(&layout->sweeps, 1, sizeof *sweep);
    if (!sweep)
        return TW_ERROR_MEMORY;
    *sweep = (tw_band_sweep){band, layout->steps.count, layout->indices.count};
    return TW_OK;
}

static tw_status add_group(builder *b, const tw_segment *given, int64_t count) {
    tw_layout *layout = &b->own;
    const tw_kernel *kernel = layout->config.kernel;
    const tw_packed_format *format = tw_format_of(kernel);
    const int64_t first_step = layout->indices.count;
    tw_segment rows[TW_MOST_GROUP_ROWS];
    int64_t entries = 0;
    for (int r = 0; r < kernel->rows; r++) {
        rows[r] = r < count ? given[r] : (tw_segment){.row = TW_NO_ROW};
        entries += rows[r].count;
    }
    void *indices = tw_array_extend(&layout->indices, entries, (size_t)kernel->index_bytes);
    uint32_t *steps = tw_array_extend(&layout->steps, 1, sizeof *steps);
    uint16_t *numbers = tw_array_extend(&layout->rows, kernel->rows, sizeof *numbers);
    uint16_t *shared =
        tw_array_extend(&layout->shared, format->counts_shared_steps, sizeof *shared);
    if (!indices || !steps || !numbers || !shared)
        return TW_ERROR_MEMORY;
    if (format->counts_shared_steps)
        *shared = given[0].shared;
    b->writer.first_value = first_step * tw_step_values(kernel);
    *steps = (uint32_t)format->encode(b->writer, kernel, rows, indices);
    layout->indices.count = first_step + *steps;
    for (int r = 0; r < kernel->rows; r++)
        numbers[r] = rows[r].row;
    return TW_OK;
}

static uint32_t length_of(const tw_segment *row) {
    return row->count;
}

/* Bands are nearly equal, so a rank's is found in a step or two. */
static int64_t band_of(const builder *b, int32_t rank) {
    const int64_t bands = b->own.config.bands;
    int64_t band = tw_min(rank * bands / b->bands[bands].first_rank, bands - 1);
    while (rank < b->bands[band].first_rank)
        band--;
    while (rank >= b->bands[band + 1].first_rank)
        band++;
    return band;
}

/* The first of a row's entries in a band or beyond. */
static int64_t entry_in_band(const builder *b, const tw_row_piece *row, int64_t band) {
    if (band == 0 || band == b->own.config.bands)
        return row->begin + (band ? row->count : 0);
    const int32_t *ranks = b->writer.ranks;
    int64_t before = row->begin - 1;
    for (int64_t left = row->count + 1; left > 1; left -= left / 2)
        before += ranks[before + left / 2] < b->bands[band].first_rank ? left / 2 : 0;
    return before + 1;
}

static tw_status note_run(builder *b, range run) {
    range *last = b->runs.count ? (range *)b->runs.items + b->runs.count - 1 : NULL;
    if (last && last->end == run.begin && last->end - last->begin < LONGEST_RUN)
        run.begin = last->begin;
    else if (!(last = tw_array_extend(&b->runs, 1, sizeof *last)))
        return TW_ERROR_MEMORY;
    *last = run;
    return TW_OK;
}

/* A counting sort by band, which keeps each band's rows in order. */
static tw_status sort_by_band(builder *b) {
    const banded_segment *cut = b->cut.items;
    b->segments.count = 0;
    tw_segment *sorted = tw_array_extend(&b->segments, b->cut.count, sizeof *sorted);
    if (!sorted)
        return TW_ERROR_MEMORY;
    for (int64_t band = 1; band <= b->own.config.bands; band++)
        b->bands[band].first_segment += b->bands[band - 1].first_segment;
    for (int64_t i = b->cut.count - 1; i >= 0; i--)
        sorted[--b->bands[cut[i].band].first_segment] = cut[i].segment;
    return TW_OK;
}

static tw_status cut_segments(builder *b, const tw_row_piece *pieces, int64_t rows, range bands) {
    const int32_t *ranks = b->writer.ranks;
    b->cut.count = 0;
    for (int64_t band = 0; band <= b->own.config.bands; band++)
        b->bands[band].first_segment = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t begin = entry_in_band(b, &pieces[row], bands.begin);
        const int64_t end = entry_in_band(b, &pieces[row], bands.end), first = b->cut.count;
        TW_TRY(note_run(b, (range){begin, end}));
        banded_segment *next =
            tw_array_extend(&b->cut, tw_min(bands.end - bands.begin, end - begin), sizeof *next);
        if (!next)
            return TW_ERROR_MEMORY;
        b->cut.count = first;
        for (int64_t band = bands.begin; begin < end; band++, b->cut.count++) {
            if (band + 1 < bands.end && ranks[begin] >= b->bands[band + 1].first_rank)
                band = band_of(b, ranks[begin]);
            int64_t place = band + 1 == bands.end ? end : begin;
            while (place < end && ranks[place] < b->bands[band + 1].first_rank)
                place++;
            *next++ = (banded_segment){{begin, (uint32_t)(place - begin), (uint16_t)row, 0}, band};
            b->bands[band].first_segment++;
            begin = place;
        }
    }
    return sort_by_band(b);
}

/* Adds to the sweep's `count` rows those of the block's `rows` that have entries in the band, or
 * those that have none, or both. */
static int64_t list_rows(builder *b, int64_t band, int64_t rows, bool filled, bool empty,
                         int64_t count) {
    const tw_segment *segments = b->segments.items;
    const int64_t last = b->bands[band + 1].first_segment;
    for (int64_t at = b->bands[band].first_segment, row = 0;; at++, row++) {
        for (const int64_t end = at == last ? rows : segments[at].row; empty && row < end; row++)
            b->listed[count++] = (tw_segment){.row = (uint16_t)row};
        if (at == last)
            return count;
        if (filled)
            b->listed[count++] = segments[at];
    }
}

static tw_status arrange(builder *b, int64_t count) {
    int64_t entries = 0;
    for (int64_t i = 0; i < count; i++)
        entries += b->listed[i].count;
    b->flags.count = 0;
    uint8_t *flags = tw_array_extend(&b->flags, entries, 1);
    if (!flags)
        return TW_ERROR_MEMORY;
    for (int64_t i = 0; i < count; flags += b->listed[i++].count)
        b->scratch.in_both[b->listed[i].row] = flags;
    tw_format_of(b->own.config.kernel)->arrange(&b->writer, b->listed, count, &b->scratch);
    return TW_OK;
}

static tw_status add_sweep(builder *b, int64_t rows, int64_t band) {
    const tw_config *config = &b->own.config;
    const tw_packed_format *format = tw_format_of(config->kernel);
    const bool every_row = !config->kernel->sddmm && (band == 0 || band == config->bands - 1);
    b->writer.first_rank = b->bands[band].first_rank;
    b->writer.end_rank = b->bands[band + 1].first_rank;

    /* In place, empty rows need no padding, and keep their order. */
    int64_t count = list_rows(b, band, rows, true, every_row && format->in_place, 0);
    if (count && config->sorted)
        tw_sort_segments(b->listed, count, 1, length_of, b->scratch.segments);
    if (count && format->arrange)
        TW_TRY(arrange(b, count));
    if (every_row && count < rows)
        count = list_rows(b, band, rows, false, true, count);

    if (count)
        TW_TRY(begin_sweep(&b->own, band));
    for (int64_t i = 0, rows_taken; i < count; i += rows_taken) {
        rows_taken = tw_min(config->kernel->rows, count - i);
        if (format->group_rows)
            rows_taken = format->group_rows(b->listed + i, rows_taken);
        TW_TRY(add_group(b, b->listed + i, rows_taken));
    }
    return TW_OK;
}

/* A block's first sweep is counted by the builder that has its first band. */
static tw_status add_cells(const job *j, builder *b) {
    const int64_t bands = b->own.config.bands;
    for (int64_t cell = b->cells.begin, part = 0, ranked = -1; cell < b->cells.end;) {
        const range taken = {cell % bands, tw_min(bands, cell % bands + b->cells.end - cell)};
        while (j->layout->parts[part + 1].first_block <= cell / bands)
            part++;
        for (int64_t band = 0; ranked != part && band <= bands; band++)
            b->bands[band].first_rank = tw_band_begin(j->layout->parts[part].used, bands, band);
        b->writer.ranks = j->ranks[ranked = part];
        tw_block *block = (tw_block *)j->layout->blocks.items + cell / bands;
        const int64_t rows = block[1].first_piece - block->first_piece;
        if (taken.begin == 0)
            block->first_sweep = b->own.sweeps.count;
        TW_TRY(cut_segments(b, j->pieces + block->first_piece, rows, taken));
        for (int64_t band = taken.begin; band < taken.end; band++, cell++) {
            TW_TRY(tw_poll());
            TW_TRY(add_sweep(b, rows, band));
        }
    }
    return TW_OK;
}

/* Moves a builder's places to where its stream was joined, and marks them as filled. */
static tw_status settle_places(const tw_layout *layout, builder *b) {
    const tw_group_encoder g = b->writer;
    const int64_t first = b->first_place;
    uint8_t *const filled = layout->filled;
    for (int64_t i = 0; (first || filled) && i < b->runs.count; i++) {
        const range run = ((const range *)b->runs.items)[i];
        TW_TRY(tw_poll_between(run.begin, run.end));
        for (int64_t at = run.begin; at < run.end; at++) {
            const int64_t entry = g.entries ? g.entries[at] : at;
            const int64_t place = first + tw_get_index(g.places, g.place_type, entry);
            tw_set_index(g.places, g.place_type, entry, place);
            if (filled)
                *(place >> 3 == first >> 3 ? &b->first_byte : &filled[place >> 3]) |=
                    (uint8_t)(1 << (place & 7));
        }
    }
    return TW_OK;
}

static void encode_shares(void *context, int thread, int team) {
    const job *j = context;
    for (int64_t i = thread; i < j->shares; i += team)
        j->builders[i].status = add_cells(j, &j->builders[i]);
}

static void settle_shares(void *context, int thread, int team) {
    const job *j = context;
    for (int64_t i = thread; i < j->shares; i += team)
        settle_places(j->layout, &j->builders[i]);
}

/* An empty array takes the other's memory. */
static bool append(tw_array *to, tw_array *from, size_t size) {
    if (!to->items) {
        *to = *from;
        *from = (tw_array){0};
        return true;
    }
    void *end = tw_array_extend(to, from->count, size);
    if (end && from->count)
        memcpy(end, from->items, (size_t)from->count * size);
    return end;
}

static bool join(tw_layout *layout, builder *b) {
    tw_layout *own = &b->own;
    const int64_t bands = layout->config.bands;
    b->first_place = layout->indices.count * tw_step_values(layout->config.kernel);
    for (int64_t block = tw_ceil_div(b->cells.begin, bands); block * bands < b->cells.end; block++)
        ((tw_block *)layout->blocks.items)[block].first_sweep += layout->sweeps.count;
    for (int64_t i = 0; i < own->sweeps.count; i++) {
        tw_band_sweep *sweep = (tw_band_sweep *)own->sweeps.items + i;
        sweep->first_group += layout->steps.count;
        sweep->first_step += layout->indices.count;
    }
    return append(&layout->sweeps, &own->sweeps, sizeof(tw_band_sweep)) &&
           append(&layout->steps, &own->steps, sizeof(uint32_t)) &&
           append(&layout->rows, &own->rows, sizeof(uint16_t)) &&
           append(&layout->shared, &own->shared, sizeof(uint16_t)) &&
           append(&layout->indices, &own->indices, (size_t)layout->config.kernel->index_bytes);
}

/* The last block and sweep only say where the others end, and kernels read a few steps ahead. */
static tw_status end_stream(tw_layout *layout) {
    ((tw_block *)layout->blocks.items)[layout->blocks.count - 1].first_sweep = layout->sweeps.count;
    TW_TRY(begin_sweep(layout, layout->config.bands));
    const size_t index_bytes = (size_t)layout->config.kernel->index_bytes;
    void *beyond = tw_array_extend(&layout->indices, TW_STEPS_AHEAD, index_bytes);
    if (!beyond)
        return TW_ERROR_MEMORY;
    memset(beyond, 0, TW_STEPS_AHEAD * index_bytes);
    tw_array_trim(&layout->shared, sizeof(uint16_t));
    tw_array_trim(&layout->sweeps, sizeof(tw_band_sweep));
    tw_array_trim(&layout->steps, sizeof(uint32_t));
    tw_array_trim(&layout->rows, sizeof(uint16_t));
    tw_array_trim(&layout->indices, index_bytes);
    return TW_OK;
}

static bool begin_builder(const tw_layout *layout, range cells, const int64_t *entries,
                          builder *b) {
    const tw_config *config = &layout->config;
    const int64_t columns = tw_format_of(config->kernel)->arrange ? layout->widest_band : 0;
    *b = (builder){.own.config = *config,
                   .cells = cells,
                   .writer = {.entries = entries,
                              .places = layout->places,
                              .place_type = layout->place_type,
                              .height = config->kernel->rows,
                              .index_step = tw_index_step(config)},
                   .bands = tw_allocate(config->bands + 1, sizeof(band_list)),
                   .listed = tw_allocate(config->block_rows, sizeof(tw_segment)),
                   .scratch = {tw_allocate(config->block_rows, sizeof(tw_segment)),
                               tw_allocate_zeros(columns, TW_CANDIDATES),
                               tw_allocate(config->block_rows, sizeof(uint8_t *))}};
    b->writer.in_both = b->scratch.in_both;
    return b->bands && b->listed && b->scratch.segments && b->scratch.columns && b->scratch.in_both;
}

static void clear_builder(builder *b) {
    tw_clear_layout(&b->own);
    free(b->runs.items);
    free(b->bands);
    free(b->cut.items);
    free(b->segments.items);
    free(b->listed);
    free(b->scratch.segments);
    free(b->scratch.columns);
    free((void *)b->scratch.in_both);
    free(b->flags.items);
}

/* A worker's message stays on its thread, and it fails alone only for want of memory. */
static tw_status encode_and_join(job *j) {
    TW_TRY(tw_team_run((int)j->shares, encode_shares, j));
    for (builder *b = j->builders; b < j->builders + j->shares; b++)
        if (b->status != TW_OK || !join(j->layout, b))
            return TW_FAIL(TW_ERROR_MEMORY, "out of memory for the packed matrix");
    tw_layout *layout = j->layout;
    TW_TRY(end_stream(layout));
    if (tw_layout_places(layout) > layout->entries &&
        !(layout->filled = tw_allocate_zeros(tw_layout_places(layout) / 8 + 1, 1)))
        return TW_ERROR_MEMORY;
    TW_TRY(tw_team_run((int)j->shares, settle_shares, j));
    for (const builder *b = j->builders; layout->filled && b < j->builders + j->shares; b++)
        layout->filled[b->first_place / 8] |= b->first_byte;
    return TW_OK;
}

tw_status tw_encode_sweeps(const tw_row_piece *pieces, const int32_t *const *ranks,
                           const int64_t *entries, int threads, tw_layout *layout) {
    const int64_t cells = (layout->blocks.count - 1) * layout->config.bands;
    const int64_t shares =
        tw_max(tw_min(threads, tw_min(cells, layout->entries / ENTRIES_A_THREAD)), 1);
    job j = {layout, pieces, ranks, tw_allocate(shares, sizeof(builder)), .shares = 0};
    bool allocated = j.builders;
    for (; allocated && j.shares < shares; j.shares++) {
        const range own = {tw_share(cells, shares, j.shares),
                           tw_share(cells, shares, j.shares + 1)};
        allocated = begin_builder(layout, own, entries, &j.builders[j.shares]);
    }
    const tw_status status = allocated ? encode_and_join(&j) : TW_ERROR_MEMORY;
    for (int64_t i = 0; i < j.shares; i++)
        clear_builder(&j.builders[i]);
    free(j.builders);
    return status;
}
