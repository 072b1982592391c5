#include "sparse/reuse.h"

#include <string.h>

#include "base/interrupt.h"
#include "base/memory.h"

/* Unbroken runs of B's rows pack faster, so a few empty columns are better counted as used. */
static bool has_few_gaps(const uint64_t *seen, const tw_pattern *pattern) {
    enum { ONE_GAP_IN = 8 };
    int64_t gaps = pattern->columns;
    for (int64_t word = 0; word * 64 < pattern->columns; word++)
        gaps -= seen[word] ? __builtin_popcountll(seen[word]) : 0;
    return gaps * ONE_GAP_IN <= pattern->columns && pattern->columns <= pattern->entries;
}

/* Most patterns show few gaps long before their last entry. */
static void mark_used(const tw_pattern *pattern, uint64_t *seen) {
    for (int64_t entry = 0; entry < pattern->entries;) {
        for (const int64_t end = tw_min(entry + pattern->columns, pattern->entries); entry < end;
             entry++)
            seen[pattern->indices[entry] / 64] |= 1ULL << pattern->indices[entry] % 64;
        if (has_few_gaps(seen, pattern)) {
            memset(seen, 0xff, (size_t)(pattern->columns / 64) * sizeof *seen);
            seen[(pattern->columns - 1) / 64] = UINT64_MAX >> (-pattern->columns & 63);
            return;
        }
    }
}

/* Through a bitmap, so that a matrix of 2^31 columns and few entries costs little. */
static tw_status rank_columns(const tw_pattern *pattern, tw_reuse *reuse) {
    const int64_t words = tw_ceil_div(pattern->columns, 64);
    uint64_t *seen = tw_allocate_zeros(words, sizeof *seen);
    int32_t *before = tw_allocate_zeros(words, sizeof *before);
    reuse->columns = tw_allocate(tw_min(pattern->columns, pattern->entries), sizeof(int32_t));
    bool allocated = seen && before && reuse->columns;
    if (allocated) {
        mark_used(pattern, seen);
        for (int64_t word = 0; word < words; word++) {
            if (seen[word])
                before[word] = (int32_t)reuse->used;
            for (uint64_t bits = seen[word]; bits; bits &= bits - 1)
                reuse->columns[reuse->used++] = (int32_t)(word * 64 + __builtin_ctzll(bits));
        }
    }
    if (allocated && reuse->used < pattern->columns)
        allocated = (reuse->own_ranks = tw_allocate(pattern->entries, sizeof(int32_t)));
    for (int64_t entry = 0; allocated && reuse->own_ranks && entry < pattern->entries; entry++) {
        const int32_t column = pattern->indices[entry];
        const uint64_t lower = seen[column / 64] & ((1ULL << column % 64) - 1);
        reuse->own_ranks[entry] = before[column / 64] + __builtin_popcountll(lower);
    }
    reuse->ranks = reuse->own_ranks ? reuse->own_ranks : pattern->indices;
    free(seen);
    free(before);
    return allocated ? TW_OK : TW_ERROR_MEMORY;
}

static void tally(int64_t *counts, int64_t *sums, int64_t distance) {
    int octave = 63 - __builtin_clzll((uint64_t)distance);
    counts[octave]++;
    sums[octave] += distance;
}

/* `latest` has, for each rank, the entries up to and including its last one in an earlier row. */
static void measure_entry(tw_reuse *reuse, int64_t row, int64_t entry, const int64_t *latest,
                          const int64_t *run_begins) {
    const int64_t *pointers = reuse->pattern->pointers;
    const int32_t rank = reuse->ranks[entry];
    for (uint64_t left = reuse->heights; left; left &= left - 1)
        reuse->unions[__builtin_ctzll(left)] += latest[rank] <= run_begins[__builtin_ctzll(left)];
    reuse->continuing += rank && latest[rank - 1] > (row ? pointers[row - 1] : 0);
    if (entry > pointers[row])
        tally(reuse->gaps, reuse->gap_sums, rank - reuse->ranks[entry - 1]);
    if (latest[rank])
        tally(reuse->reuses, reuse->reuse_sums, entry + 1 - latest[rank]);
}

/* One entry of every `stride`, at a place that follows the golden ratio and so no stencil's or
 * block's period. */
static int64_t sample_at(int64_t sample, int64_t stride) {
    return sample * stride + (int64_t)((uint32_t)sample * 0x9e3779b9U * (uint64_t)stride >> 32);
}

static void scale(int64_t *counts, int count, double factor) {
    for (int i = 0; i < count; i++)
        counts[i] = llround(fmin((double)counts[i] * factor, 0x1p62));
}

tw_status tw_measure_reuse(const tw_pattern *pattern, tw_reuse *reuse) {
    enum { ENTRIES_FOR_ONE = 1024, LONGEST_STRIDE = 64 }; /* the stride grows as their root */
    reuse->pattern = pattern;
    TW_TRY(rank_columns(pattern, reuse));
    int64_t *latest = tw_allocate_zeros(reuse->used, sizeof *latest);
    if (!latest)
        return TW_ERROR_MEMORY;
    const int32_t *ranks = reuse->ranks;
    const int64_t stride = tw_max(
        1, tw_min((int64_t)sqrt((double)pattern->entries / ENTRIES_FOR_ONE), LONGEST_STRIDE));
    int64_t run_begins[TW_MOST_HEIGHT + 1] = {0}, run_ends[TW_MOST_HEIGHT + 1] = {0}, samples = 0;
    tw_status status = TW_OK;
    for (int64_t row = 0, next = 0; status == TW_OK && row < pattern->rows; row++) {
        const int64_t begin = pattern->pointers[row], end = pattern->pointers[row + 1];
        if (begin == end)
            continue;
        status = tw_poll_between(begin, end);
        for (uint64_t left = reuse->heights; left; left &= left - 1) {
            const int h = __builtin_ctzll(left);
            const bool begins = reuse->filled_rows == run_ends[h];
            run_begins[h] = begins ? begin : run_begins[h];
            run_ends[h] += begins * h;
        }
        for (; next < end; next = sample_at(++samples, stride))
            measure_entry(reuse, row, next, latest, run_begins);
        for (int64_t entry = begin; entry < end; entry++)
            latest[ranks[entry]] = entry + 1;
        reuse->filled_rows++;
        reuse->lengths[63 - __builtin_clzll((uint64_t)(end - begin))]++;
        reuse->longest_row = tw_max(reuse->longest_row, end - begin);
    }
    free(latest);
    if (stride > 1 && status == TW_OK) {
        const double factor = (double)pattern->entries / (double)samples;
        int64_t *const tallies[] = {reuse->gaps, reuse->gap_sums, reuse->reuses, reuse->reuse_sums};
        for (int i = 0; i < TW_COUNT_OF(tallies); i++)
            scale(tallies[i], TW_OCTAVES, factor);
        scale(reuse->unions, TW_COUNT_OF(reuse->unions), factor);
        scale(&reuse->continuing, 1, factor);
    }
    return status;
}

void tw_clear_reuse(tw_reuse *reuse) {
    free(reuse->columns);
    free(reuse->own_ranks);
}

double tw_mean_of_longest(const tw_reuse *reuse, double rows) {
    double left = rows, sum = 0;
    for (int octave = 63 - __builtin_clzll((uint64_t)reuse->longest_row | 1);
         octave >= 0 && left > 0; octave--) {
        const double taken = fmin(left, (double)reuse->lengths[octave]);
        sum += taken * fmin((double)reuse->longest_row, (double)(UINT64_C(2) << octave));
        left -= taken;
    }
    return sum / rows;
}

/* A gap of g has a band's edge in it with probability min(1, g / band). */
double tw_expected_segments(const tw_reuse *reuse, double band) {
    double segments = (double)reuse->filled_rows;
    for (int octave = 0; band < (double)reuse->used && reuse->used >> octave; octave++)
        segments += fmin((double)reuse->gaps[octave], (double)reuse->gap_sums[octave] / band);
    return segments;
}

/* t entries touch the sum over u < t of P(reuse time > u) distinct columns. */
double tw_expected_columns(const tw_reuse *reuse, double entries) {
    double longer = 1, time = 0, seen = 0;
    for (int octave = 0; reuse->pattern->entries >> octave && time < entries; octave++) {
        if (!reuse->reuses[octave])
            continue;
        const double mean = (double)reuse->reuse_sums[octave] / (double)reuse->reuses[octave];
        seen += longer * (fmin(mean, entries) - time);
        time = mean;
        longer -= (double)reuse->reuses[octave] / (double)reuse->pattern->entries;
    }
    return fmin(seen + longer * fmax(entries - time, 0), (double)reuse->used);
}

/* Denning's working-set model: an LRU cache keeps a row for the t entries that touch `capacity`
 * distinct columns, and longer reuse times miss. An octave's reuse times are taken to be uniform
 * between the previous octave's mean and its own. */
double tw_expected_misses(const tw_reuse *reuse, double capacity) {
    const double entries = (double)reuse->pattern->entries;
    if (capacity >= (double)reuse->used)
        return 0;
    double longer = 1, time = 0, taken = 0;
    for (int octave = 0; reuse->pattern->entries >> octave; octave++) {
        if (!reuse->reuses[octave])
            continue;
        double mean = (double)reuse->reuse_sums[octave] / (double)reuse->reuses[octave];
        double share = (double)reuse->reuses[octave] / entries, more = longer * (mean - time);
        if (taken + more > capacity)
            return longer - share * (capacity - taken) / more;
        taken += more;
        time = mean;
        longer -= share;
    }
    return longer;
}
