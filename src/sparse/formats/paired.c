/* The sparse format for groups of one or two pairs of rows. A group's first steps are *shared*:
 * both rows of a pair have the same index there, and one load of B serves both. Rows are matched so
 * that there are many. */
#include "sparse/formats/format.h"

/* How far the best candidate's overlap lies above the mean. It grows only as the root of the
 * logarithm of their number. */
enum { PARTNER_DEVIATIONS = 2 };

/* On one vector the accumulators are too few to cover the FMAs' latency, and sharing gains nothing.
 */
static bool applies(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    return columns > kernel->unit && tw_suits_width(kernel, analysis, isa, columns);
}

/* Two rows of `length` entries have about length * p in common, with a binomial's spread, where p
 * is what neighbouring rows show. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_reuse *reuse = &part->analysis->entries;
    work->steps = tw_sorted_steps(part, work, 1);
    if (part->segments <= 0)
        return;
    const double length = part->entries / part->segments, pairs = part->segments / 2;
    const double p =
        2 * (1 - (double)tw_union_columns(reuse, 2) / fmax((double)reuse->pattern->entries, 1));
    work->shared_fetches =
        pairs * fmin(length, length * p + PARTNER_DEVIATIONS * (1 - p) * sqrt(length * p));
    /* Partners differ a little in length. */
    work->steps += pairs * fmin(0.1 * length, 0.4) * 2 / part->config->kernel->rows;
}

static uint32_t shared_steps(const tw_segment *pair) {
    return pair->shared;
}

static uint32_t all_steps(const tw_segment *pair) {
    return (uint32_t)tw_max(pair[0].count, pair[1].count);
}

/* Up and down in turn, so that neighbours are alike where the length changes too. */
static uint32_t zigzag(const tw_segment *pair) {
    return all_steps(pair) % 2 ? all_steps(pair) - pair->shared : pair->shared;
}

static uint32_t own_steps(const tw_segment *pair) {
    return all_steps(pair) - pair->shared;
}

/* A window on the sorted rows, in which row i has slot i mod TW_CANDIDATES. Their pattern is held
 * as a dense matrix of bytes, so one row's overlaps with all the others are a sum of a few vectors.
 */
typedef struct {
    tw_segment rows[TW_CANDIDATES];
    uint16_t lengths[TW_CANDIDATES], unmatched[TW_CANDIDATES]; /* the latter are masks */
} window;

typedef struct {
    const int32_t *ranks;
    int64_t first_rank;
    tw_row_scratch scratch;
} band;

static uint8_t *column_of(band b, int64_t entry) {
    return b.scratch.columns[b.ranks[entry] - b.first_rank];
}

static void admit(band b, window *w, int slot, tw_segment row) {
    for (int64_t entry = row.begin; entry < row.begin + row.count; entry++)
        column_of(b, entry)[slot] = 1;
    w->rows[slot] = row;
    w->lengths[slot] = (uint16_t)row.count;
    w->unmatched[slot] = UINT16_MAX;
}

/* A shared step saves about what a step of padding costs, so a score is the overlap less the
 * difference in length. Each counts up to 255, which leaves a 16-bit key room for the slot. */
static int best_partner(band b, const window *w, tw_segment row) {
    typedef uint8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));
    bytes sums[TW_CANDIDATES / sizeof(bytes)] = {0};
    for (int64_t entry = row.begin; entry < row.begin + tw_min(row.count, UINT8_MAX); entry++)
        for (int i = 0; i < TW_COUNT_OF(sums); i++)
            sums[i] += ((const bytes *)column_of(b, entry))[i];
    uint8_t overlaps[TW_CANDIDATES];
    memcpy(overlaps, sums, sizeof overlaps);
    int16_t best = 0;
    for (int slot = 0; slot < TW_CANDIDATES; slot++) {
        const uint16_t shorter = (uint16_t)(row.count - w->lengths[slot]);
        const int score = 1 + overlaps[slot] + (shorter < UINT8_MAX ? UINT8_MAX - shorter : 0);
        const int16_t key = (int16_t)((score * TW_CANDIDATES + slot) & w->unmatched[slot]);
        best = (int16_t)(key > best ? key : best);
    }
    return best % TW_CANDIDATES;
}

/* Takes two rows out of the window, notes the entries that both have, and returns their number.
 * The first row leaves a 2 where it meets the second. */
static uint16_t take_pair(band b, const window *w, int first, int second) {
    const tw_segment one = w->rows[first], other = w->rows[second];
    uint8_t *in_both = b.scratch.in_both[one.row];
    int common = 0;
    for (int64_t entry = one.begin; entry < one.begin + one.count; entry++) {
        uint8_t *column = column_of(b, entry), both = column[second];
        column[second] = (uint8_t)(2 * both);
        column[first] = 0;
        common += *in_both++ = both;
    }
    in_both = b.scratch.in_both[other.row];
    for (int64_t entry = other.begin; entry < other.begin + other.count; entry++) {
        uint8_t *column = column_of(b, entry);
        *in_both++ = column[second] / 2;
        column[second] = 0;
    }
    return (uint16_t)common;
}

/* Greedy: the longest row left takes the best partner in the window that begins with it. An odd
 * count leaves out the shortest row. */
static void match(band b, tw_segment *rows, int64_t count) {
    window w = {0};
    for (int64_t leader = 0, admitted = 0, matched = 0; matched < count; leader++) {
        for (; admitted < tw_min(leader + TW_CANDIDATES, count); admitted++)
            admit(b, &w, (int)(admitted % TW_CANDIDATES), rows[admitted]);
        const int first = (int)(leader % TW_CANDIDATES);
        if (!w.unmatched[first])
            continue;
        w.unmatched[first] = 0;
        const int second = best_partner(b, &w, w.rows[first]);
        w.unmatched[second] = 0;
        w.rows[first].shared = take_pair(b, &w, first, second);
        rows[matched++] = w.rows[first];
        rows[matched++] = w.rows[second];
    }
}

static void arrange(const tw_group_encoder *g, tw_segment *rows, int64_t count,
                    const tw_row_scratch *scratch) {
    match((band){g->ranks, g->first_rank, *scratch}, rows, count / 2 * 2);
    /* A group is as long as its longest row, and shares as much as its poorest pair. */
    const bool alone = g->height == 2;
    tw_sort_segments(rows, count / 2, 2, alone ? own_steps : zigzag, scratch->segments);
    tw_sort_segments(rows, count / 2, 2, alone ? shared_steps : all_steps, scratch->segments);
    for (int64_t i = 0; !alone && i < count; i += 4)
        rows[i].shared = (uint16_t)(i + 2 < count ? tw_min(rows[i].shared, rows[i + 2].shared) : 0);
}

/* First the group's shared steps, which take the ranks that both rows of a pair have, and then each
 * row's others. */
static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    (void)kernel;
    uint16_t *indices = to;
    const int64_t shared = rows[0].shared;
    int64_t steps = 0;
    for (int64_t r = 0; r < g.height; r++)
        steps = tw_max(steps, rows[r].count);
    for (int64_t r = 0; r < g.height; r++) {
        const tw_segment row = rows[r];
        const int64_t end_shared = shared * g.height;
        const uint8_t *in_both = row.count ? g.in_both[row.row] : NULL;
        int64_t both = r, own = end_shared + r;
        for (int64_t entry = row.begin; entry < row.begin + row.count; entry++) {
            const int64_t stride = both < end_shared ? in_both[entry - row.begin] * g.height : 0;
            const int64_t place = stride ? both : own;
            indices[place] = tw_index_of(&g, g.ranks[entry]);
            tw_place_entry(&g, entry, 0, place);
            both += stride;
            own += g.height - stride;
        }
        for (; own < steps * g.height; own += g.height)
            indices[own] = tw_index_of(&g, g.end_rank);
    }
    return steps;
}

const tw_packed_format tw_paired_format = {.counts_shared_steps = true,
                                           .out_of_order = true,
                                           .needs_unions = true,
                                           .applies = applies,
                                           .tune = tw_tune_sorted,
                                           .estimate = estimate,
                                           .arrange = arrange,
                                           .encode = encode,
                                           .decode = tw_decode_per_row,
                                           .cost = tw_wide_cost};
