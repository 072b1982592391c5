/* A layout is built part by part and sweep by sweep: list the rows' segments in the band, put them
 * in order, and write their groups. */
#include "matmul/layout.h"

#include <string.h>

#include "matmul/groups.h"

typedef struct {
    const tw_profile *profile;
    tw_layout *layout;
    tw_deal deal;
    bool close_gaps;
    tw_stream_writer writer;
    int32_t *own_ranks; /* room for the writer's */
    int32_t *named,
        *rank_in_part; /* the profile's ranks that a part names; for each, its place + 1 */
    tw_segment *rows;  /* of the block at hand, each at the band at hand */
    tw_segment *listed, *sorting; /* those in its sweep */
    tw_signature *signatures;
} builder;

static int ascending(const void *a, const void *b) {
    return (*(const int32_t *)a > *(const int32_t *)b) -
           (*(const int32_t *)a < *(const int32_t *)b);
}

/* Puts the ranks that some places name in `named`, in order, and returns how many they are. */
static int64_t list_named(builder *b, int64_t begin, int64_t end) {
    enum { ONE_GAP_IN = 8, WORTH_SORTING = 32 };
    int64_t count = 0, least = INT32_MAX, most = -1;
    for (int64_t place = begin; place < end && count < b->profile->used; place++) {
        const int32_t rank = b->profile->ranks[tw_entry_at(&b->deal, place)];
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
    const bool whole = b->close_gaps && (span - count) * ONE_GAP_IN <= span;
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
    const bool packed = layout->choice.packed;
    const tw_row_piece *first = &b->deal.pieces[part->hand.first_piece],
                       *end = &b->deal.pieces[end_piece];
    const int64_t begin_place = first < end ? first->begin : 0;
    const int64_t end_place = first < end ? end[-1].begin + end[-1].count : 0;
    part->first_column = layout->columns.count;
    part->used = list_named(b, begin_place, end_place);
    int32_t *columns = tw_array_extend(&layout->columns, packed ? part->used : 0, sizeof *columns);
    if (!columns)
        return TW_ERROR_MEMORY;
    for (int64_t i = 0; packed && i < part->used; i++) {
        columns[i] = b->profile->columns[b->named[i]];
        b->rank_in_part[b->named[i]] = (int32_t)i;
    }
    const int32_t *ranks = packed ? b->profile->ranks : b->profile->pattern->indices;
    const bool renumbered = packed && part->used < b->profile->used;
    b->writer.ranks = renumbered || b->deal.entries ? b->own_ranks : ranks;
    for (int64_t place = begin_place; b->writer.ranks != ranks && place < end_place; place++) {
        const int32_t rank = ranks[tw_entry_at(&b->deal, place)];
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
    *sweep = (tw_band_sweep){band, b->layout->steps.count, b->writer.steps};
    return TW_OK;
}

static tw_status add_sweep(builder *b, const tw_row_piece *pieces, int64_t rows, int64_t used,
                           int64_t band) {
    const tw_choice *choice = &b->layout->choice;
    const int32_t *ranks = b->writer.ranks;
    const bool last = band == choice->bands - 1,
               every_row = !choice->kernel->samples && (band == 0 || last);
    const int64_t end_rank = b->writer.end_rank = tw_band_begin(used, choice->bands, band + 1);
    b->writer.first_rank = tw_band_begin(used, choice->bands, band);

    const bool in_order = every_row && choice->kernel->family == TW_DIRECT;
    int64_t count = 0;
    for (tw_segment *row = b->rows; row < b->rows + rows; row++) {
        const int64_t end = pieces[row->row].begin + pieces[row->row].count;
        row->begin += row->count;
        int64_t place = last ? end : row->begin;
        while (place < end && ranks[place] < end_rank)
            place++;
        row->count = (uint32_t)(place - row->begin);
        if (row->count || in_order)
            b->listed[count++] = *row;
    }
    if (choice->sorted)
        tw_sort_by_length(b->listed, count, b->sorting);
    if (choice->kernel->sharing)
        tw_pair_up(ranks, b->listed, count, b->sorting, b->signatures);
    for (int64_t i = 0; every_row && count < rows; i++)
        if (!b->rows[i].count)
            b->listed[count++] = b->rows[i];

    if (count)
        TW_TRY(begin_sweep(b, band));
    for (int64_t i = 0; i < count; i += choice->kernel->rows)
        TW_TRY(tw_add_group(&b->writer, b->listed + i, tw_min(choice->kernel->rows, count - i)));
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
    const tw_choice *choice = &layout->choice;
    TW_TRY(rank_columns(b, part, part->hand.first_piece + rows));
    layout->widest_band = tw_max(layout->widest_band, tw_widest_band(part->used, choice->bands));
    if (layout->widest_band > tw_most_band_rows(choice))
        return TW_FAIL(TW_ERROR_LIMIT, "a band is too wide for the kernel's indices");
    const int64_t blocks = tw_ceil_div(rows, choice->block_rows);
    const int64_t grain = choice->block_rows % TW_GRAIN ? 1 : TW_GRAIN;
    for (int64_t block = 0; block < blocks; block++) {
        const int64_t begin = part->hand.first_piece + tw_cut(rows, grain, blocks, block);
        const int64_t count =
            part->hand.first_piece + tw_cut(rows, grain, blocks, block + 1) - begin;
        const tw_row_piece *pieces = b->deal.pieces + begin;
        TW_TRY(begin_block(b, begin));
        for (int64_t i = 0; i < count; i++)
            b->rows[i] = (tw_segment){pieces[i].begin, 0, (uint16_t)i, 0};
        for (int64_t band = 0; band < choice->bands; band++)
            TW_TRY(add_sweep(b, pieces, count, part->used, band));
    }
    return TW_OK;
}

static tw_status add_parts(builder *b) {
    tw_layout *layout = b->layout;
    const tw_choice *choice = &layout->choice;
    const tw_hand *hands = b->deal.hands;
    for (int64_t i = 0; i <= choice->parts; i++) {
        layout->parts[i] = (tw_part){.first_block = layout->blocks.count, .hand = hands[i]};
        if (i < choice->parts)
            TW_TRY(add_part(b, &layout->parts[i], hands[i + 1].first_piece - hands[i].first_piece));
    }
    TW_TRY(begin_block(b, hands[choice->parts].first_piece));
    TW_TRY(begin_sweep(b, choice->bands));
    const size_t index_bytes = (size_t)tw_index_bytes(choice->kernel);
    if (choice->kernel->family == TW_DIRECT) {
        void *beyond = tw_array_extend(&layout->indices, TW_STEPS_AHEAD, index_bytes);
        if (!beyond)
            return TW_ERROR_MEMORY;
        memset(beyond, 0, TW_STEPS_AHEAD * index_bytes);
    }
    tw_array_trim(&layout->columns, sizeof(int32_t));
    tw_array_trim(&layout->shared, sizeof(uint16_t));
    tw_array_trim(&layout->blocks, sizeof(tw_block));
    tw_array_trim(&layout->sweeps, sizeof(tw_band_sweep));
    tw_array_trim(&layout->steps, sizeof(uint32_t));
    tw_array_trim(&layout->rows, sizeof(uint16_t));
    tw_array_trim(&layout->indices, index_bytes);
    return TW_OK;
}

tw_status tw_lay_out(const tw_survey *survey, const tw_choice *choice, bool close_gaps,
                     tw_layout *layout) {
    const tw_profile *profile = &survey->entries;
    const int64_t entries = profile->pattern->entries;
    layout->choice = *choice;
    layout->choice.reordered |= survey->order != NULL;
    layout->entries = entries;
    layout->place_type = entries <= INT32_MAX / choice->kernel->rows ? TW_I32 : TW_I64;
    layout->places = tw_allocate(entries, tw_dtype_size(layout->place_type));
    layout->parts = tw_allocate(choice->parts + 1, sizeof *layout->parts);
    builder b = {.profile = profile,
                 .layout = layout,
                 .close_gaps = close_gaps,
                 .writer = {.layout = layout},
                 .own_ranks = tw_allocate(entries, sizeof(int32_t)),
                 .named = tw_allocate(profile->used + 1, sizeof(int32_t)),
                 .rank_in_part = tw_allocate_zeros(profile->used, sizeof(int32_t)),
                 .rows = tw_allocate(choice->block_rows, sizeof(tw_segment)),
                 .listed = tw_allocate(choice->block_rows, sizeof(tw_segment)),
                 .sorting = tw_allocate(choice->block_rows, sizeof(tw_segment)),
                 .signatures = tw_allocate(choice->block_rows, sizeof(tw_signature))};
    tw_status status = TW_ERROR_MEMORY;
    if (layout->places && layout->parts && b.own_ranks && b.named && b.rank_in_part && b.rows &&
        b.listed && b.sorting && b.signatures)
        status = tw_deal_out(survey, choice, &b.deal);
    b.writer.entries = survey->order ? profile->pattern->origins : b.deal.entries;
    if (status == TW_OK && choice->straddle && !choice->kernel->samples)
        status =
            tw_arrange_meeting(&b.deal, choice->parts, profile->pattern->rows, &layout->meeting);
    else if (status == TW_OK && (choice->straddle || survey->order))
        status = tw_list_rows(&b.deal, choice->parts, survey->order, &layout->meeting);
    if (status == TW_OK)
        status = add_parts(&b);
    tw_clear_deal(&b.deal);
    free(b.own_ranks);
    free(b.named);
    free(b.rank_in_part);
    free(b.rows);
    free(b.listed);
    free(b.sorting);
    free(b.signatures);
    return status;
}

void tw_clear_layout(tw_layout *layout) {
    tw_clear_meeting(&layout->meeting);
    free(layout->parts);
    free(layout->places);
    free(layout->columns.items);
    free(layout->blocks.items);
    free(layout->sweeps.items);
    free(layout->steps.items);
    free(layout->rows.items);
    free(layout->shared.items);
    free(layout->indices.items);
}

int64_t tw_layout_bytes(const tw_layout *layout) {
    const tw_choice *choice = &layout->choice;
    const int64_t parts = choice->parts;
    int64_t bytes = (choice->kernel->samples ? tw_layout_places(layout) : layout->entries) *
                        (int64_t)tw_dtype_size(layout->place_type) +
                    layout->columns.count * (int64_t)sizeof(int32_t) +
                    (parts + 1) * (int64_t)sizeof(tw_part) +
                    layout->blocks.count * (int64_t)sizeof(tw_block) +
                    layout->sweeps.count * (int64_t)sizeof(tw_band_sweep) +
                    layout->steps.count * (int64_t)sizeof(uint32_t) +
                    (layout->rows.count + layout->shared.count) * (int64_t)sizeof(uint16_t) +
                    layout->indices.count * tw_index_bytes(choice->kernel);
    if (layout->meeting.destinations)
        bytes += layout->parts[parts].hand.first_piece * (int64_t)sizeof(int64_t);
    if (layout->meeting.adders)
        bytes += (parts + 1) * (int64_t)sizeof(tw_adder) +
                 layout->meeting.adders[parts].first_sum * (int64_t)sizeof(tw_sum);
    return bytes;
}

int64_t tw_layout_places(const tw_layout *layout) {
    return tw_sweep_at(layout, layout->sweeps.count - 1)->first_step * layout->choice.kernel->rows;
}

int64_t tw_layout_value_bytes(const tw_layout *layout) {
    return layout->choice.kernel->samples
               ? 0
               : tw_layout_places(layout) * tw_element_bytes(&layout->choice);
}
