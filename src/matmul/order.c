#include "matmul/order.h"

#include <string.h>

#include "base/sizes.h"
#include "format/pattern.h"

enum { DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };

typedef uint32_t sort_key(const tw_segment *item);

/* A stable radix sort, largest key first, of `count` items that are `width` segments each. */
static inline void sort(tw_segment *items, int64_t count, int64_t width, sort_key *key,
                        tw_segment *spare) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++)
        bits |= key(&items[i * width]);
    for (int shift = 0; bits >> shift; shift += DIGIT_BITS) {
        int64_t places[DIGITS + 1] = {0};
        memcpy(spare, items, (size_t)(count * width) * sizeof *items);
        for (const tw_segment *item = spare; item < spare + count * width; item += width)
            places[(~key(item) >> shift) % DIGITS + 1]++;
        tw_counts_to_cursors(places, DIGITS);
        for (const tw_segment *item = spare; item < spare + count * width; item += width)
            memcpy(&items[width * places[(~key(item) >> shift) % DIGITS + 1]++], item,
                   (size_t)width * sizeof *item);
    }
}

static uint32_t length_of(const tw_segment *row) {
    return row->count;
}

static uint32_t shared_steps(const tw_segment *pair) {
    return pair->shared;
}

static uint32_t own_steps(const tw_segment *pair) {
    return (uint32_t)tw_max(pair[0].count, pair[1].count) - pair->shared;
}

void tw_sort_by_length(tw_segment *rows, int64_t count, tw_segment *spare) {
    sort(rows, count, 1, length_of, spare);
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
void tw_pair_up(const int32_t *ranks, tw_segment *rows, int64_t count, tw_segment *spare,
                tw_signature *signatures) {
    for (int64_t i = 0; i < count; i++) {
        signatures[i] = (tw_signature){0};
        for (int64_t entry = rows[i].begin; entry < rows[i].begin + rows[i].count; entry++)
            signatures[i].words[(uint32_t)ranks[entry] / 64 % TW_SIGNATURE_WORDS] |=
                1ULL << (uint32_t)ranks[entry] % 64;
    }
    for (int64_t i = 0; i + 1 < count; i += 2) {
        int64_t best = i + 1, least = INT64_MAX;
        for (int64_t j = i + 1; j < tw_min(count, i + 1 + TW_PARTNERS_TRIED) && least > 0; j++) {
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
    sort(rows, count / 2, 2, own_steps, spare);
    sort(rows, count / 2, 2, shared_steps, spare);
}
