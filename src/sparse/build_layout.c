/* Builds a layout: partitions the entries, and gives each part its columns and blocks. Then
 * sweeps.c encodes them. */
#include "sparse/build_layout.h"

#include "base/interrupt.h"
#include "sparse/sweeps.h"

typedef struct {
    const tw_reuse *reuse;
    tw_layout *layout;
    tw_partitioning partitioning;
    bool close_gaps;
    const int32_t **ranks; /* of each part */
    int32_t *own_ranks;    /* those, where they are renumbered */
    int32_t *named;        /* the ranks that a part uses */
    int32_t *rank_in_part; /* for each rank, its place in `named` */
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
static tw_status rank_columns(builder *b, int64_t number) {
    tw_layout *layout = b->layout;
    tw_part *part = &layout->parts[number];
    const bool packed = layout->config.packed;
    const tw_row_piece *first = &b->partitioning.pieces[part->extent.first_piece],
                       *end =
                           &b->partitioning.pieces[b->partitioning.extents[number + 1].first_piece];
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
    b->ranks[number] = renumbered || b->partitioning.entries ? b->own_ranks : ranks;
    for (int64_t place = begin_place; b->ranks[number] != ranks && place < end_place; place++) {
        TW_TRY(tw_poll_at(place));
        const int32_t rank = ranks[tw_entry_at(&b->partitioning, place)];
        b->own_ranks[place] = packed ? b->rank_in_part[rank] : rank;
    }
    for (int64_t i = 0; i < part->used; i++)
        b->rank_in_part[b->named[i]] = 0;
    return TW_OK;
}

static tw_status begin_block(tw_layout *layout, int64_t first_piece) {
    tw_block *block = tw_array_extend(&layout->blocks, 1, sizeof *block);
    if (!block)
        return TW_ERROR_MEMORY;
    *block = (tw_block){.first_piece = first_piece};
    return TW_OK;
}

static tw_status add_part(builder *b, int64_t number) {
    tw_layout *layout = b->layout;
    const tw_config *config = &layout->config;
    TW_TRY(rank_columns(b, number));
    layout->widest_band =
        tw_max(layout->widest_band, tw_widest_band(layout->parts[number].used, config->bands));
    if (layout->widest_band > tw_most_band_rows(config))
        return TW_FAIL(TW_ERROR_LIMIT, "a band is too wide for the kernel's indices");
    const tw_extent *extent = &b->partitioning.extents[number];
    const int64_t rows = extent[1].first_piece - extent->first_piece;
    const int64_t blocks = tw_ceil_div(rows, config->block_rows);
    const int64_t grain = config->block_rows % TW_GRAIN ? 1 : TW_GRAIN;
    for (int64_t block = 0; block < blocks; block++)
        TW_TRY(begin_block(layout, extent->first_piece + tw_cut(rows, grain, blocks, block)));
    return tw_poll();
}

static tw_status add_parts(builder *b, const int64_t *entries, int threads) {
    tw_layout *layout = b->layout;
    const int64_t parts = layout->config.parts;
    const tw_extent *extents = b->partitioning.extents;
    for (int64_t i = 0; i <= parts; i++) {
        layout->parts[i] = (tw_part){.first_block = layout->blocks.count, .extent = extents[i]};
        TW_TRY(i < parts ? add_part(b, i) : begin_block(layout, extents[i].first_piece));
    }
    tw_array_trim(&layout->columns, sizeof(int32_t));
    tw_array_trim(&layout->blocks, sizeof(tw_block));
    return tw_encode_sweeps(b->partitioning.pieces, b->ranks, entries, threads, layout);
}

tw_status tw_build_layout(const tw_analysis *analysis, const tw_config *config, bool close_gaps,
                          int threads, tw_layout *layout) {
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
                 .ranks = tw_allocate(config->parts, sizeof(int32_t *)),
                 .own_ranks = tw_allocate(entries, sizeof(int32_t)),
                 .named = tw_allocate(reuse->used + 1, sizeof(int32_t)),
                 .rank_in_part = tw_allocate_zeros(reuse->used, sizeof(int32_t))};
    tw_status status = TW_ERROR_MEMORY;
    if (layout->places && layout->parts && b.ranks && b.own_ranks && b.named && b.rank_in_part)
        status = tw_partition_entries(analysis, config, &b.partitioning);
    if (status == TW_OK && config->split_rows && !config->kernel->sddmm)
        status =
            tw_assign_slots(&b.partitioning, config->parts, reuse->pattern->rows, &layout->split_k);
    else if (status == TW_OK && (config->split_rows || analysis->order))
        status = tw_list_rows(&b.partitioning, config->parts, analysis->order, &layout->split_k);
    if (status == TW_OK)
        status = add_parts(&b, analysis->order ? reuse->pattern->origins : b.partitioning.entries,
                           threads);
    tw_clear_partitioning(&b.partitioning);
    free((void *)b.ranks);
    free(b.own_ranks);
    free(b.named);
    free(b.rank_in_part);
    return status;
}
