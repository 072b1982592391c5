/* The sparse format for groups of one or two pairs of rows. A group's first steps are *shared*:
 * both rows of a pair have the same index there, and one load of B serves both. Rows are matched so
 * that there are many. */
#include "sparse/formats/format.h"

/* The rows that are looked at for each row's partner. The gain grows as the root of its logarithm:
 * the best overlap lies about PARTNER_DEVIATIONS above the mean. */
enum { PARTNERS_TRIED = 48, PARTNER_DEVIATIONS = 2 };

/* On one vector the accumulators are too few to cover the FMAs' latency, and sharing gains nothing.
 */
static bool applies(const tw_kernel *kernel, const tw_analysis *analysis, tw_isa isa,
                    int64_t columns) {
    return columns > kernel->unit && tw_suits_width(kernel, analysis, isa, columns);
}

/* Two rows of `length` entries have about length * p in common, with a binomial's spread, where p
 * is what neighbouring rows show. Signatures see less of the spread in a wider band. */
static void estimate(const tw_part_estimate *part, tw_work *work) {
    const tw_reuse *reuse = &part->analysis->entries;
    work->steps = tw_sorted_steps(part, work, 1);
    if (part->segments <= 0)
        return;
    const double length = part->entries / part->segments, pairs = part->segments / 2;
    const double p =
        2 * (1 - (double)tw_union_columns(reuse, 2) / fmax((double)reuse->pattern->entries, 1));
    const double seen =
        fmin(1, 64 * TW_SIGNATURE_WORDS / (work->used / (double)part->config->bands));
    work->shared_fetches =
        pairs * fmin(length, length * p + PARTNER_DEVIATIONS * (1 - p) * sqrt(length * p * seen));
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

/* The bits in which two signatures differ. The baseline x86-64 has no instruction to count them. */
static int64_t distance(const tw_signature *a, const tw_signature *b) {
    uint64_t bytes = 0;
    for (int i = 0; i < TW_SIGNATURE_WORDS; i++) {
        uint64_t x = a->words[i] ^ b->words[i];
        x -= x >> 1 & 0x5555555555555555;
        x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
        bytes += (x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f;
    }
    return (int64_t)(((bytes + (bytes >> 8)) & 0x00ff00ff00ff00ff) * 0x0001000100010001 >> 48);
}

static uint16_t count_common(const int32_t *ranks, const tw_segment *a, const tw_segment *b) {
    uint16_t common = 0;
    for (int64_t i = a->begin, j = b->begin; i < a->begin + a->count && j < b->begin + b->count;) {
        const int32_t x = ranks[i], y = ranks[j];
        common = (uint16_t)(common + (x == y));
        i += x <= y;
        j += y <= x;
    }
    return common;
}

/* Greedy: the longest row left takes the partner that leaves the pair the fewest steps of its own.
 * Twice their number is the rows' distance plus the difference of their lengths. */
static void arrange(const tw_group_encoder *g, tw_segment *rows, int64_t count,
                    const tw_row_scratch *scratch) {
    const int32_t *ranks = g->ranks;
    tw_signature *signatures = scratch->signatures;
    for (int64_t i = 0; i < count; i++) {
        signatures[i] = (tw_signature){0};
        for (int64_t entry = rows[i].begin; entry < rows[i].begin + rows[i].count; entry++)
            signatures[i].words[(uint32_t)ranks[entry] / 64 % TW_SIGNATURE_WORDS] |=
                1ULL << (uint32_t)ranks[entry] % 64;
    }
    for (int64_t i = 0; i + 1 < count; i += 2) {
        int64_t best = i + 1, least = INT64_MAX;
        for (int64_t j = i + 1; j < tw_min(count, i + 1 + PARTNERS_TRIED) && least > 0; j++) {
            int64_t cost = distance(&signatures[i], &signatures[j]) +
                           tw_max(rows[i].count, rows[j].count) -
                           tw_min(rows[i].count, rows[j].count);
            best = cost < least ? j : best;
            least = tw_min(cost, least);
        }
        const tw_segment partner = rows[best];
        rows[best] = rows[i + 1];
        rows[i + 1] = partner;
        signatures[best] = signatures[i + 1];
        rows[i].shared = count_common(ranks, &rows[i], &partner);
    }
    /* A group is as long as its longest row, and shares as much as its poorest pair. */
    const bool alone = g->height == 2;
    tw_sort_segments(rows, count / 2, 2, alone ? own_steps : zigzag, scratch->segments);
    tw_sort_segments(rows, count / 2, 2, alone ? shared_steps : all_steps, scratch->segments);
    for (int64_t i = 0; !alone && i < count; i += 4)
        rows[i].shared = (uint16_t)(i + 2 < count ? tw_min(rows[i].shared, rows[i + 2].shared) : 0);
}

/* First `shared` ranks that both rows have, then each row's others. The merge has no branch on
 * ranks. `first` is the pair's place in its group. */
static void encode_pair(const tw_group_encoder g, const tw_segment *rows, int64_t first,
                        int64_t shared, int64_t steps, uint16_t *indices) {
    const int64_t end[2] = {rows[0].begin + rows[0].count, rows[1].begin + rows[1].count};
    int64_t at[2] = {rows[0].begin, rows[1].begin}, own[2] = {shared, shared};
    for (int64_t both = 0; both < shared;) {
        const int32_t rank[2] = {g.ranks[at[0]], g.ranks[at[1]]};
        const bool same = rank[0] == rank[1];
        for (int r = 0; r < 2; r++) {
            /* The row that waits writes its next step too, which it will write again. */
            const int64_t step = same || own[r] == steps ? both : own[r];
            indices[g.height * step + r] = tw_index_of(&g, rank[r]);
            tw_place_entry(&g, at[r], step, first + r);
            own[r] += rank[r] < rank[!r];
            at[r] += rank[r] <= rank[!r];
        }
        both += same;
    }
    for (int r = 0; r < 2; r++) {
        for (; at[r] < end[r]; at[r]++, own[r]++) {
            indices[g.height * own[r] + r] = tw_index_of(&g, g.ranks[at[r]]);
            tw_place_entry(&g, at[r], own[r], first + r);
        }
        for (; own[r] < steps; own[r]++)
            indices[g.height * own[r] + r] = tw_index_of(&g, g.end_rank);
    }
}

static int64_t encode(const tw_group_encoder g, const tw_kernel *kernel, tw_segment *rows,
                      void *to) {
    (void)kernel;
    int64_t steps = 0;
    for (int64_t r = 0; r < g.height; r++)
        steps = tw_max(steps, rows[r].count);
    for (int64_t r = 0; r < g.height; r += 2)
        encode_pair(g, rows + r, r, rows[0].shared, steps, (uint16_t *)to + r);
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
