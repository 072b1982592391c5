#include "matmul/profile.h"

#include "base/memory.h"

/* Unbroken runs of B's rows pack faster, so a few empty columns are better counted as used. */
static void fill_few_gaps(uint64_t *named, const tw_pattern *pattern) {
    enum { ONE_GAP_IN = 8 };
    int64_t gaps = pattern->columns;
    for (int64_t word = 0; word * 64 < pattern->columns; word++)
        gaps -= named[word] ? __builtin_popcountll(named[word]) : 0;
    if (gaps * ONE_GAP_IN <= pattern->columns && pattern->columns <= pattern->entries)
        for (int64_t column = 0; column < pattern->columns; column++)
            named[column / 64] |= 1ULL << column % 64;
}

/* Through a bitmap, so that a matrix of 2^31 columns and few entries costs little. */
static tw_status rank_columns(const tw_pattern *pattern, tw_profile *profile) {
    const int64_t words = tw_ceil_div(pattern->columns, 64);
    uint64_t *named = tw_allocate_zeros(words, sizeof *named);
    int32_t *before = tw_allocate_zeros(words, sizeof *before);
    profile->columns = tw_allocate(tw_min(pattern->columns, pattern->entries), sizeof(int32_t));
    profile->ranks = tw_allocate(pattern->entries, sizeof(int32_t));
    bool allocated = named && before && profile->columns && profile->ranks;
    if (allocated) {
        for (int64_t entry = 0; entry < pattern->entries; entry++)
            named[pattern->indices[entry] / 64] |= 1ULL << pattern->indices[entry] % 64;
        fill_few_gaps(named, pattern);
        for (int64_t word = 0; word < words; word++) {
            if (named[word])
                before[word] = (int32_t)profile->used;
            for (uint64_t bits = named[word]; bits; bits &= bits - 1)
                profile->columns[profile->used++] = (int32_t)(word * 64 + __builtin_ctzll(bits));
        }
        for (int64_t entry = 0; entry < pattern->entries; entry++) {
            int32_t column = pattern->indices[entry];
            uint64_t lower = named[column / 64] & ((1ULL << column % 64) - 1);
            profile->ranks[entry] = profile->used == pattern->columns
                                        ? column
                                        : before[column / 64] + __builtin_popcountll(lower);
        }
    }
    free(named);
    free(before);
    return allocated ? TW_OK : TW_ERROR_MEMORY;
}

static void tally(int64_t *counts, int64_t *sums, int64_t distance) {
    int octave = 63 - __builtin_clzll((uint64_t)distance);
    counts[octave]++;
    sums[octave] += distance;
}

void tw_want_unions(tw_profile *profile, int height) {
    int h = 0;
    while (h < TW_MOST_HEIGHTS && profile->unions[h].height && profile->unions[h].height != height)
        h++;
    if (h < TW_MOST_HEIGHTS)
        profile->unions[h].height = height;
}

tw_status tw_take_profile(const tw_pattern *pattern, tw_profile *profile) {
    profile->pattern = pattern;
    TW_TRY(rank_columns(pattern, profile));
    /* For each rank, the entries up to and including its latest. */
    int64_t *latest = tw_allocate_zeros(profile->used, sizeof *latest);
    if (!latest)
        return TW_ERROR_MEMORY;
    int64_t run_begins[TW_MOST_HEIGHTS] = {0};
    const int32_t *ranks = profile->ranks;
    for (int64_t row = 0; row < pattern->rows; row++) {
        const int64_t begin = pattern->pointers[row], end = pattern->pointers[row + 1];
        if (begin == end)
            continue;
        for (int h = 0; h < TW_MOST_HEIGHTS && profile->unions[h].height; h++) {
            if (profile->filled_rows % profile->unions[h].height == 0)
                run_begins[h] = begin;
            int64_t fresh = 0;
            for (int64_t entry = begin; entry < end; entry++)
                fresh += latest[ranks[entry]] <= run_begins[h];
            profile->unions[h].columns += fresh;
        }
        for (int64_t entry = begin; entry < end; entry++) {
            if (entry > begin)
                tally(profile->gaps, profile->gap_sums, ranks[entry] - ranks[entry - 1]);
            if (latest[ranks[entry]])
                tally(profile->reuses, profile->reuse_sums, entry + 1 - latest[ranks[entry]]);
            latest[ranks[entry]] = entry + 1;
        }
        profile->filled_rows++;
        profile->longest_row = tw_max(profile->longest_row, end - begin);
    }
    free(latest);
    return TW_OK;
}

void tw_clear_profile(tw_profile *profile) {
    free(profile->columns);
    free(profile->ranks);
}

/* A gap of g has a band's edge in it with probability min(1, g / band). */
double tw_expected_segments(const tw_profile *profile, double band) {
    double segments = (double)profile->filled_rows;
    for (int octave = 0; band < (double)profile->used && profile->used >> octave; octave++)
        segments += fmin((double)profile->gaps[octave], (double)profile->gap_sums[octave] / band);
    return segments;
}

/* t entries name the sum over u < t of P(reuse time > u) distinct columns. */
double tw_expected_columns(const tw_profile *profile, double entries) {
    double longer = 1, time = 0, named = 0;
    for (int octave = 0; profile->pattern->entries >> octave && time < entries; octave++) {
        if (!profile->reuses[octave])
            continue;
        const double mean = (double)profile->reuse_sums[octave] / (double)profile->reuses[octave];
        named += longer * (fmin(mean, entries) - time);
        time = mean;
        longer -= (double)profile->reuses[octave] / (double)profile->pattern->entries;
    }
    return fmin(named + longer * fmax(entries - time, 0), (double)profile->used);
}

/* A cache takes in rows at that rate. It
 * forgets a row at the t where that reaches its capacity, and longer reuse times miss. An octave's
 * reuses are taken to come evenly between the means of the octaves before it and of itself. */
double tw_expected_misses(const tw_profile *profile, double capacity) {
    const double entries = (double)profile->pattern->entries;
    if (capacity >= (double)profile->used)
        return 0;
    double longer = 1, time = 0, taken = 0;
    for (int octave = 0; profile->pattern->entries >> octave; octave++) {
        if (!profile->reuses[octave])
            continue;
        double mean = (double)profile->reuse_sums[octave] / (double)profile->reuses[octave];
        double share = (double)profile->reuses[octave] / entries, more = longer * (mean - time);
        if (taken + more > capacity)
            return longer - share * (capacity - taken) / more;
        taken += more;
        time = mean;
        longer -= share;
    }
    return longer;
}

int64_t tw_union_columns(const tw_profile *profile, int height) {
    for (int h = 0; h < TW_MOST_HEIGHTS; h++)
        if (profile->unions[h].height == height)
            return profile->unions[h].columns;
    return profile->pattern->entries;
}
