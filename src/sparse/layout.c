/* A layout is built part by part and block by block: cut the rows into segments, one for each band
 * where they have entries, put each band's in order, and write their groups. */
#include "sparse/layout.h"

#include "base/interrupt.h"

#include <string.h>

typedef struct {
    tw_segment segment;
    int64_t band;
} banded_segment;

typedef struct {
    int64_t first_rank;    /* in the part at hand */
    int64_t first_segment; /* of the block at hand */
} band_list;

typedef struct {
    const tw_reuse *reuse;
    tw_layout *layout;
    tw_partitioning partitioning;
    bool close_gaps;
    tw_group_encoder writer;
    int32_t *own_ranks;     /* the writer's, where they are renumbered */
    int32_t *named;         /* the ranks that a part uses */
    int32_t *rank_in_part;  /* for each rank, its place in `named` */
    band_list *bands;       /* and one more */
    tw_array cut, segments; /* of the block at hand: by row, and by band */
    tw_segment *listed;     /* those in the sweep at hand */
    tw_row_scratch scratch;
} builder;

static int ascending(const void *a, const void *b) {
    return (*(const int32_t *)a > *(const int32_t *)b) -
           (*(const int32_t *)a < *(const int32_t *)b);
}

/* Lists in `named` the distinct column ranks of a range of entries, in order. Returns the count. */
static int64_t list_named(builder *b, int64_t begin, int64_t end) {
    enum { ONE_GAP_IN = 8, WORTH_SORTING = 32 };
    int64_t count = 0, least = INT32_MAX, most = -1;
    for (int64_t place = begin; place < end && count < b->reuse->used; place++) {
        const int32_t rank = b->reuse->ranks[tw_entry_at(&b->partitioning, place)];
        b->named[count] = rank;
        count += !b->rank_in_part[rank];
        b->rank_in_part[rank] = 1;
        least = tw_min(least, rank);
        most = tw_max(most, rank);
    }
    const int64_t span = most + 1 - least;
    if (span > WORTH_SORTING * count) {
        qsort(b->named, (size_t)count, sizeof *b->named, ascending);
        return count;
    }
    /* Single elements are copied many times as fast in a run as one by one. */
    const bool single = b->layout->config.panel == 1 && 2 * span <= tw_min(end - begin, 8 * count);
    const bool whole = b->close_gaps && (single || (span - count) * ONE_GAP_IN <= span);
    count = 0;
    for (int64_t rank = least; rank <= most; rank++) {
        b->named[count] = (int32_t)rank;
        count += whole || b->rank_in_part[rank];
    }
    return count;
}

/* Lists the columns that a part packs, and ranks its entries among them. */
static tw_status rank_columns(builder *b, tw_part *part, int64_t end_piece) {
    tw_layout *layout = b->layout;
    const bool packed = layout->config.packed;
    const tw_row_piece *first = &b->partitioning.pieces[part->extent.first_piece],
                       *end = &b->partitioning.pieces[end_piece];
    const int64_t begin_place = first < end ? first->begin : 0;
    const int64_t end_place = first < end ? end[-1].begin + end[-1].count : 0;
    part->first_column = layout->columns.count;
    part->used = list_named(b, begin_place, end_place);
    int32_t *columns = tw_array_extend(&layout->columns, packed ? part->used : 0, sizeof *columns);
    if (!columns)
        return TW_ERROR_MEMORY;
    for (int64_t i = 0; packed && i < part->used; i++) {
        columns[i] = b->reuse->columns[b->named[i]];
        b->rank_in_part[b->named[i]] = (int32_t)i;
    }
    const int32_t *ranks = packed ? b->reuse->ranks : b->reuse->pattern->indices;
    const bool renumbered = packed && part->used < b->reuse->used;
    b->writer.ranks = renumbered || b->partitioning.entries ? b->own_ranks : ranks;
    for (int64_t place = begin_place; b->writer.ranks != ranks && place < end_place; place++) {
        TW_TRY(tw_poll_at(place));
        const int32_t rank = ranks[tw_entry_at(&b->partitioning, place)];
        b->own_ranks[place] = packed ? b->rank_in_part[rank] : rank;
    }
    for (int64_t i = 0; i < part->used; i++)
        b->rank_in_part[b->named[i]] = 0;
    return TW_OK;
}

static tw_status begin_sweep(builder *b, int64_t band) {
    tw_band_sweep *sweep = tw_array_extend(&b->layout->sweeps, 1, sizeof *sweep);
    if (!sweep)
        return TW_ERROR_MEMORY;
    *sweep = (tw_band_sweep){band, b->layout->steps.count, b->layout->indices.count};
    return TW_OK;
}

static tw_status add_group(builder *b, const tw_segment *given, int64_t count) {
    tw_layout *layout = b->layout;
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
static int64_t band_of(const builder *b, double bands_a_rank, int32_t rank) {
    int64_t band = tw_min((int64_t)(rank * bands_a_rank), b->layout->config.bands - 1);
    while (rank < b->bands[band].first_rank)
        band--;
    while (band + 1 < b->layout->config.bands && rank >= b->bands[band + 1].first_rank)
        band++;
    return band;
}

/* A counting sort by band, which keeps each band's rows in order. */
static tw_status sort_by_band(builder *b) {
    const banded_segment *cut = b->cut.items;
    b->segments.count = 0;
    tw_segment *sorted = tw_array_extend(&b->segments, b->cut.count, sizeof *sorted);
    if (!sorted)
        return TW_ERROR_MEMORY;
    for (int64_t band = 1; band <= b->layout->config.bands; band++)
        b->bands[band].first_segment += b->bands[band - 1].first_segment;
    for (int64_t i = b->cut.count - 1; i >= 0; i--)
        sorted[--b->bands[cut[i].band].first_segment] = cut[i].segment;
    return TW_OK;
}

static tw_status cut_segments(builder *b, const tw_row_piece *pieces, int64_t rows) {
    const int64_t bands = b->layout->config.bands;
    const double bands_a_rank = (double)bands / (double)tw_max(b->bands[bands].first_rank, 1);
    const int32_t *ranks = b->writer.ranks;
    b->cut.count = 0;
    for (int64_t band = 0; band <= bands; band++)
        b->bands[band].first_segment = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t begin = pieces[row].begin;
        const int64_t end = begin + pieces[row].count, first = b->cut.count;
        banded_segment *next = tw_array_extend(&b->cut, tw_min(bands, end - begin), sizeof *next);
        if (!next)
            return TW_ERROR_MEMORY;
        for (b->cut.count = first; begin < end; b->cut.count++) {
            const int64_t band = bands > 1 ? band_of(b, bands_a_rank, ranks[begin]) : 0;
            int64_t place = band == bands - 1 ? end : begin;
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

static tw_status add_sweep(builder *b, int64_t rows, int64_t band) {
    const tw_config *config = &b->layout->config;
    const tw_packed_format *format = tw_format_of(config->kernel);
    const bool every_row = !config->kernel->sddmm && (band == 0 || band == config->bands - 1);
    b->writer.first_rank = b->bands[band].first_rank;
    b->writer.end_rank = b->bands[band + 1].first_rank;

    /* In place, empty rows need no padding, and keep their order. */
    int64_t count = list_rows(b, band, rows, true, every_row && format->in_place, 0);
    if (count && config->sorted)
        tw_sort_segments(b->listed, count, 1, length_of, b->scratch.segments);
    if (count && format->arrange)
        format->arrange(&b->writer, b->listed, count, &b->scratch);
    if (every_row && count < rows)
        count = list_rows(b, band, rows, false, true, count);

    if (count)
        TW_TRY(begin_sweep(b, band));
    for (int64_t i = 0, rows_taken; i < count; i += rows_taken) {
        rows_taken = tw_min(config->kernel->rows, count - i);
        if (format->group_rows)
            rows_taken = format->group_rows(b->listed + i, rows_taken);
        TW_TRY(add_group(b, b->listed + i, rows_taken));
    }
    return TW_OK;
}

static tw_status begin_block(builder *b, int64_t first_piece) {
    tw_block *block = tw_array_extend(&b->layout->blocks, 1, sizeof *block);
    if (!block)
        return TW_ERROR_MEMORY;
    *block = (tw_block){first_piece, b->layout->sweeps.count};
    return TW_OK;
}

static tw_status add_part(builder *b, tw_part *part, int64_t rows) {
    tw_layout *layout = b->layout;
    const tw_config *config = &layout->config;
    TW_TRY(rank_columns(b, part, part->extent.first_piece + rows));
    layout->widest_band = tw_max(layout->widest_band, tw_widest_band(part->used, config->bands));
    if (layout->widest_band > tw_most_band_rows(config))
        return TW_FAIL(TW_ERROR_LIMIT, "a band is too wide for the kernel's indices");
    for (int64_t band = 0; band <= config->bands; band++)
        b->bands[band].first_rank = tw_band_begin(part->used, config->bands, band);
    const int64_t blocks = tw_ceil_div(rows, config->block_rows);
    const int64_t grain = config->block_rows % TW_GRAIN ? 1 : TW_GRAIN;
    for (int64_t block = 0; block < blocks; block++) {
        const int64_t begin = part->extent.first_piece + tw_cut(rows, grain, blocks, block);
        const int64_t count =
            part->extent.first_piece + tw_cut(rows, grain, blocks, block + 1) - begin;
        TW_TRY(begin_block(b, begin));
        TW_TRY(cut_segments(b, b->partitioning.pieces + begin, count));
        for (int64_t band = 0; band < config->bands; band++) {
            TW_TRY(tw_poll());
            TW_TRY(add_sweep(b, count, band));
        }
    }
    return TW_OK;
}

static tw_status mark_filled(tw_layout *layout) {
    if (tw_layout_places(layout) == layout->entries)
        return TW_OK;
    uint8_t *filled = layout->filled = tw_allocate_zeros(tw_layout_places(layout) / 8 + 1, 1);
    const void *places = layout->places;
    const tw_dtype type = layout->place_type;
    for (int64_t entry = 0, end = filled ? layout->entries : 0; entry < end; entry++) {
        TW_TRY(tw_poll_at(entry));
        const uint64_t place = (uint64_t)tw_get_index(places, type, entry);
        filled[place / 8] |= (uint8_t)(1 << place % 8);
    }
    return filled ? TW_OK : TW_ERROR_MEMORY;
}

static tw_status add_parts(builder *b) {
    tw_layout *layout = b->layout;
    const tw_config *config = &layout->config;
    const tw_extent *extents = b->partitioning.extents;
    for (int64_t i = 0; i <= config->parts; i++) {
        layout->parts[i] = (tw_part){.first_block = layout->blocks.count, .extent = extents[i]};
        if (i < config->parts)
            TW_TRY(add_part(b, &layout->parts[i],
                            extents[i + 1].first_piece - extents[i].first_piece));
    }
    TW_TRY(begin_block(b, extents[config->parts].first_piece));
    TW_TRY(begin_sweep(b, config->bands));
    const size_t index_bytes = (size_t)config->kernel->index_bytes;
    void *beyond = tw_array_extend(&layout->indices, TW_STEPS_AHEAD, index_bytes);
    if (!beyond)
        return TW_ERROR_MEMORY;
    memset(beyond, 0, TW_STEPS_AHEAD * index_bytes);
    tw_array_trim(&layout->columns, sizeof(int32_t));
    tw_array_trim(&layout->shared, sizeof(uint16_t));
    tw_array_trim(&layout->blocks, sizeof(tw_block));
    tw_array_trim(&layout->sweeps, sizeof(tw_band_sweep));
    tw_array_trim(&layout->steps, sizeof(uint32_t));
    tw_array_trim(&layout->rows, sizeof(uint16_t));
    tw_array_trim(&layout->indices, index_bytes);
    return mark_filled(layout);
}

tw_status tw_lay_out(const tw_analysis *analysis, const tw_config *config, bool close_gaps,
                     tw_layout *layout) {
    const tw_reuse *reuse = &analysis->entries;
    const int64_t entries = reuse->pattern->entries;
    layout->config = *config;
    layout->config.reordered |= analysis->order != NULL;
    layout->entries = entries;
    layout->place_type = entries <= INT32_MAX / tw_step_values(config->kernel) ? TW_I32 : TW_I64;
    layout->places = tw_allocate(entries, tw_dtype_size(layout->place_type));
    tw_prefer_huge_pages(layout->places, entries, tw_dtype_size(layout->place_type));
    layout->parts = tw_allocate(config->parts + 1, sizeof *layout->parts);
    builder b = {.reuse = reuse,
                 .layout = layout,
                 .close_gaps = close_gaps,
                 .writer = {.places = layout->places,
                            .place_type = layout->place_type,
                            .height = config->kernel->rows,
                            .index_step = tw_index_step(config)},
                 .own_ranks = tw_allocate(entries, sizeof(int32_t)),
                 .named = tw_allocate(reuse->used + 1, sizeof(int32_t)),
                 .rank_in_part = tw_allocate_zeros(reuse->used, sizeof(int32_t)),
                 .bands = tw_allocate(config->bands + 1, sizeof(band_list)),
                 .listed = tw_allocate(config->block_rows, sizeof(tw_segment)),
                 .scratch = {tw_allocate(config->block_rows, sizeof(tw_segment)),
                             tw_allocate(config->block_rows, sizeof(tw_signature))}};
    tw_status status = TW_ERROR_MEMORY;
    if (layout->places && layout->parts && b.own_ranks && b.named && b.rank_in_part && b.bands &&
        b.listed && b.scratch.segments && b.scratch.signatures)
        status = tw_partition_entries(analysis, config, &b.partitioning);
    b.writer.entries = analysis->order ? reuse->pattern->origins : b.partitioning.entries;
    if (status == TW_OK && config->split_rows && !config->kernel->sddmm)
        status =
            tw_assign_slots(&b.partitioning, config->parts, reuse->pattern->rows, &layout->split_k);
    else if (status == TW_OK && (config->split_rows || analysis->order))
        status = tw_list_rows(&b.partitioning, config->parts, analysis->order, &layout->split_k);
    if (status == TW_OK)
        status = add_parts(&b);
    tw_clear_partitioning(&b.partitioning);
    free(b.own_ranks);
    free(b.named);
    free(b.rank_in_part);
    free(b.bands);
    free(b.cut.items);
    free(b.segments.items);
    free(b.listed);
    free(b.scratch.segments);
    free(b.scratch.signatures);
    return status;
}

void tw_clear_layout(tw_layout *layout) {
    tw_clear_split_k(&layout->split_k);
    free(layout->parts);
    free(layout->places);
    free(layout->filled);
    free(layout->columns.items);
    free(layout->blocks.items);
    free(layout->sweeps.items);
    free(layout->steps.items);
    free(layout->rows.items);
    free(layout->shared.items);
    free(layout->indices.items);
}

void tw_drop_places(tw_layout *layout) {
    free(layout->places);
    layout->places = NULL;
    layout->place_type = (tw_dtype)0; /* of no size */
    if (layout->config.kernel->format == TW_FORMAT_gathered) {
        free(layout->filled);
        layout->filled = NULL;
    }
}

int64_t tw_layout_bytes(const tw_layout *layout) {
    const tw_config *config = &layout->config;
    const int64_t parts = config->parts;
    int64_t bytes = (config->kernel->sddmm ? tw_layout_places(layout) : layout->entries) *
                        (int64_t)tw_dtype_size(layout->place_type) +
                    layout->columns.count * (int64_t)sizeof(int32_t) +
                    (parts + 1) * (int64_t)sizeof(tw_part) +
                    layout->blocks.count * (int64_t)sizeof(tw_block) +
                    layout->sweeps.count * (int64_t)sizeof(tw_band_sweep) +
                    layout->steps.count * (int64_t)sizeof(uint32_t) +
                    (layout->rows.count + layout->shared.count) * (int64_t)sizeof(uint16_t) +
                    layout->indices.count * config->kernel->index_bytes +
                    (layout->filled ? tw_layout_places(layout) / 8 : 0);
    if (layout->split_k.destinations)
        bytes += layout->parts[parts].extent.first_piece * (int64_t)sizeof(int64_t);
    if (layout->split_k.combiners)
        bytes += (parts + 1) * (int64_t)sizeof(tw_combiner) +
                 layout->split_k.combiners[parts].first_sum * (int64_t)sizeof(tw_split_row);
    return bytes;
}

int64_t tw_layout_places(const tw_layout *layout) {
    return tw_sweep_at(layout, layout->sweeps.count - 1)->first_step *
           tw_step_values(layout->config.kernel);
}

int64_t tw_layout_value_bytes(const tw_layout *layout) {
    const tw_kernel *kernel = layout->config.kernel;
    const int64_t rows = kernel->int8 ? layout->parts[layout->config.parts].extent.first_piece : 0;
    return kernel->sddmm ? 0
                         : tw_layout_places(layout) * tw_value_size(kernel) +
                               rows * (int64_t)sizeof(tw_int8_row);
}

void tw_visit_entries(const tw_layout *layout, const tw_band_sweep *sweep, tw_entry_visitor *visit,
                      void *context) {
    const tw_kernel *kernel = layout->config.kernel;
    const tw_stream stream = tw_stream_of(layout, sweep, NULL);
    const int64_t index_step = tw_index_step(&layout->config);
    const char *indices = stream.indices;
    for (int64_t group = 0, place = sweep->first_step * tw_step_values(kernel);
         group < stream.groups; group++)
        for (uint32_t step = 0; step < stream.steps[group]; step++, indices += kernel->index_bytes)
            for (int64_t r = 0; r < tw_step_values(kernel); r++, place++)
                if (!tw_is_padding(layout, place) &&
                    stream.rows[group * kernel->rows + r / kernel->terms] != TW_NO_ROW)
                    visit(context, place, stream.rows[group * kernel->rows + r / kernel->terms],
                          tw_format_of(kernel)->decode(kernel, indices, r) / index_step +
                              (tw_format_of(kernel)->shares_fetches ? r % kernel->terms : 0));
}
