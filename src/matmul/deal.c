/* Whole rows are dealt in ranges of equal weight. Straddling parts are dealt on the pattern of
 * blocks: its columns are cut into ranges with equal numbers of blocks, the parts go to the ranges
 * in proportion, and a range's blocks go to its parts in equal runs, row by row. Strips are
 * dealt by the partitioner instead. */
#include "matmul/deal.h"

#include "base/memory.h"
#include "matmul/strips.h"

/* In balancing whole rows, what starting and storing one costs, counted in entries. */
enum { ROW_WEIGHT = 3 };

/* Fewer light rows or columns change no tile's load enough to repay a second draft. */
enum { ONE_LIGHT_IN = 100 };

/* The row nearest to an equal share of the weight. */
static int64_t part_begin(const tw_survey *survey, int64_t parts, int64_t part) {
    const tw_pattern *pattern = survey->entries.pattern;
    const int64_t low = tw_row_at_share(pattern, ROW_WEIGHT, parts, part);
    const int64_t grain = tw_max(survey->height, tw_grain_for(pattern->rows / 4, parts));
    return part == parts ? pattern->rows : tw_min(pattern->rows, (low + grain / 2) / grain * grain);
}

static tw_status deal_rows(const tw_survey *survey, int64_t parts, tw_deal *deal) {
    const tw_pattern *pattern = survey->entries.pattern;
    const int64_t *pointers = pattern->pointers, *blocks = tw_blocks_of(survey)->pattern->pointers;
    deal->pieces = tw_allocate(pattern->rows, sizeof *deal->pieces);
    if (!deal->pieces)
        return TW_ERROR_MEMORY;
    for (int64_t row = 0; row < pattern->rows; row++)
        deal->pieces[row] = (tw_row_piece){pointers[row], (int32_t)row,
                                           (int32_t)(pointers[row + 1] - pointers[row])};
    for (int64_t part = 0; part < parts; part++) {
        tw_hand *hand = &deal->hands[part];
        hand[1].first_piece = part_begin(survey, parts, part + 1);
        const int64_t first = tw_ceil_div(hand->first_piece, survey->side);
        const int64_t end = tw_ceil_div(hand[1].first_piece, survey->side);
        *hand = (tw_hand){hand->first_piece, end - first, blocks[end] - blocks[first],
                          pattern->columns, 0};
    }
    return TW_OK;
}

/* A light row or column holds at most a tenth of the mean. */
static bool is_light(int64_t count, const tw_pattern *mask, int64_t lines) {
    return (double)count * 10 * (double)lines <= (double)mask->entries;
}

static bool is_light_row(const tw_pattern *mask, int64_t row) {
    return is_light(mask->pointers[row + 1] - mask->pointers[row], mask, mask->rows);
}

static int64_t *count_columns(const tw_profile *blocks) {
    int64_t *counts = tw_allocate_zeros(blocks->used, sizeof *counts);
    for (int64_t block = 0; counts && block < blocks->pattern->entries; block++)
        counts[blocks->ranks[block]]++;
    return counts;
}

tw_status tw_has_light_lines(const tw_survey *survey, bool *found) {
    const tw_profile *blocks = tw_blocks_of(survey);
    const tw_pattern *mask = blocks->pattern;
    int64_t *counts = count_columns(blocks);
    if (!counts)
        return TW_ERROR_MEMORY;
    int64_t columns = mask->columns - blocks->used, rows = 0;
    for (int64_t rank = 0; rank < blocks->used; rank++)
        columns += is_light(counts[rank], mask, mask->columns);
    for (int64_t row = 0; row < mask->rows; row++)
        rows += mask->pointers[row + 1] > mask->pointers[row] && is_light_row(mask, row);
    *found = columns * ONE_LIGHT_IN > mask->columns || rows * ONE_LIGHT_IN > mask->rows;
    free(counts);
    return TW_OK;
}

typedef struct {
    int64_t blocks, dealt, first_part, first_column, columns;
} range;

typedef struct {
    int64_t latest_row; /* plus one */
    int64_t piece, place;
} cursor;

typedef struct {
    const tw_survey *survey;
    const tw_profile *blocks;
    const tw_choice *choice;
    tw_deal *deal;
    range *ranges;     /* and one more */
    int32_t *range_of; /* each rank of the blocks */
    int32_t *order;    /* of the block rows */
    int32_t *part_of;  /* each block */
    cursor *cursors;   /* of each part */
} dealer;

/* Unused columns go with the next used one, or with the light ones. */
static void cut_ranges(dealer *d, const int64_t *counts) {
    const tw_pattern *mask = d->blocks->pattern;
    const int64_t k_split = d->choice->k_split, parts = d->choice->parts;
    int64_t at = 0, before = 0, columns = 0;
    for (int light = 0; light < 2; light++) {
        for (int64_t rank = 0; rank < d->blocks->used; rank++) {
            if ((d->choice->reordered && is_light(counts[rank], mask, mask->columns)) != light)
                continue;
            at += at + 1 < k_split && d->ranges[at].blocks > 0 &&
                  before + counts[rank] / 2 >= tw_share(mask->entries, k_split, at + 1);
            const int64_t width = d->choice->reordered ? 1 : d->blocks->columns[rank] + 1 - columns;
            d->range_of[rank] = (int32_t)at;
            if (!d->ranges[at].blocks)
                d->ranges[at].first_column = d->blocks->columns[rank];
            d->ranges[at].blocks += counts[rank];
            d->ranges[at].columns += width;
            before += counts[rank];
            columns += width;
        }
    }
    before = 0;
    for (range *r = d->ranges; r < d->ranges + k_split; r++) {
        before += r->blocks;
        const int64_t fair =
            llround((double)parts * (double)before / (double)tw_max(mask->entries, 1));
        r[1].first_part =
            tw_min(tw_max(fair, r->first_part + 1), parts - (d->ranges + k_split - r - 1));
        for (int64_t part = r->first_part; part < r[1].first_part; part++) {
            d->deal->hands[part].range =
                tw_min(r->columns * d->survey->side, d->survey->entries.pattern->columns);
            d->deal->hands[part].range_begin = r->first_column * d->survey->side;
        }
    }
}

static void deal_blocks(dealer *d) {
    const tw_pattern *mask = d->blocks->pattern;
    int64_t listed = 0;
    for (int light = 0; light < 2; light++)
        for (int64_t row = 0; row < mask->rows; row++)
            if ((d->choice->reordered && is_light_row(mask, row)) == light)
                d->order[listed++] = (int32_t)row;
    for (int64_t i = 0; i < listed; i++) {
        const int64_t row = d->order[i];
        for (int64_t block = mask->pointers[row]; block < mask->pointers[row + 1]; block++) {
            if (!d->choice->strips) {
                range *r = &d->ranges[d->range_of[d->blocks->ranks[block]]];
                d->part_of[block] =
                    (int32_t)(r->first_part +
                              r->dealt++ * (r[1].first_part - r->first_part) / r->blocks);
            }
            const int32_t part = d->part_of[block];
            d->deal->hands[part].blocks++;
            d->deal->hands[part].block_rows += d->cursors[part].latest_row != row + 1;
            d->cursors[part].latest_row = row + 1;
        }
    }
}

/* Moves the cursors over one row's entries, and writes them if the deal has room. */
static void follow_row(dealer *d, int64_t row) {
    const tw_pattern *pattern = d->survey->entries.pattern, *mask = d->blocks->pattern;
    const int shift = __builtin_ctzll((uint64_t)d->survey->side);
    tw_deal *deal = d->deal;
    int64_t block = mask->pointers[row >> shift];
    for (int64_t entry = pattern->pointers[row]; entry < pattern->pointers[row + 1]; entry++) {
        while (mask->indices[block] < pattern->indices[entry] >> shift)
            block++;
        cursor *c = &d->cursors[d->part_of[block]];
        const bool fresh = c->latest_row != row + 1;
        c->latest_row = row + 1;
        c->piece += fresh;
        if (deal->pieces) {
            tw_row_piece *piece = &deal->pieces[c->piece - 1];
            if (fresh)
                *piece = (tw_row_piece){c->place, (int32_t)row, 0};
            piece->count++;
            deal->entries[c->place] = entry;
        }
        c->place++;
    }
}

static void follow_rows(dealer *d) {
    const int64_t side = d->survey->side, rows = d->survey->entries.pattern->rows;
    for (int64_t i = 0; i < d->blocks->pattern->rows; i++)
        for (int64_t row = d->order[i] * side; row < tw_min(rows, d->order[i] * side + side); row++)
            follow_row(d, row);
}

/* A counting sort of the entries by part. */
static tw_status deal_entries(dealer *d) {
    tw_deal *deal = d->deal;
    for (int64_t part = 0; part < d->choice->parts; part++)
        d->cursors[part] = (cursor){0};
    follow_rows(d);
    cursor next = {0};
    for (int64_t part = 0; part < d->choice->parts; part++) {
        const cursor counted = d->cursors[part];
        d->cursors[part] = next;
        next = (cursor){0, next.piece + counted.piece, next.place + counted.place};
        deal->hands[part + 1].first_piece = next.piece;
    }
    deal->pieces = tw_allocate(next.piece, sizeof *deal->pieces);
    deal->entries = tw_allocate(next.place, sizeof *deal->entries);
    if (!deal->pieces || !deal->entries)
        return TW_ERROR_MEMORY;
    follow_rows(d);
    return TW_OK;
}

static tw_status deal_runs(const tw_survey *survey, const tw_choice *choice, tw_deal *deal) {
    const tw_profile *blocks = tw_blocks_of(survey);
    int64_t *counts = count_columns(blocks);
    dealer d = {survey,
                blocks,
                choice,
                deal,
                tw_allocate_zeros(choice->k_split + 1, sizeof(range)),
                tw_allocate(blocks->used, sizeof(int32_t)),
                tw_allocate(blocks->pattern->rows, sizeof(int32_t)),
                tw_allocate(blocks->pattern->entries, sizeof(int32_t)),
                tw_allocate_zeros(choice->parts, sizeof(cursor))};
    tw_status status = TW_ERROR_MEMORY;
    if (counts && d.ranges && d.range_of && d.order && d.part_of && d.cursors)
        status = choice->strips ? tw_deal_strips(survey, choice, d.part_of) : TW_OK;
    if (status == TW_OK) {
        if (!choice->strips)
            cut_ranges(&d, counts);
        deal_blocks(&d);
        status = deal_entries(&d);
    }
    free(counts);
    free(d.ranges);
    free(d.range_of);
    free(d.order);
    free(d.part_of);
    free(d.cursors);
    return status;
}

tw_status tw_deal_out(const tw_survey *survey, const tw_choice *choice, tw_deal *deal) {
    deal->hands = tw_allocate_zeros(choice->parts + 1, sizeof *deal->hands);
    if (!deal->hands)
        return TW_ERROR_MEMORY;
    return choice->straddle ? deal_runs(survey, choice, deal)
                            : deal_rows(survey, choice->parts, deal);
}

void tw_clear_deal(tw_deal *deal) {
    free(deal->hands);
    free(deal->pieces);
    free(deal->entries);
}
