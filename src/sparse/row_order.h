/* The order of the rows within a sweep. Sorted by length, a group's rows need little padding, and
 * the inner loop runs the same count many times over, which branch predictors follow. */
#ifndef TW_SPARSE_ROW_ORDER_H
#define TW_SPARSE_ROW_ORDER_H

#include <string.h>

#include "format/pattern.h"

/* One row's entries in a band. */
typedef struct {
    int64_t begin;
    uint32_t count;
    uint16_t row;    /* in its block */
    uint16_t shared; /* in the first row of a pair, or of a group: the steps that are shared */
} tw_segment;

/* The rows that are candidates for a pair at one time. */
enum { TW_CANDIDATES = 64 };

typedef struct {
    tw_segment *segments;              /* one for every row of a block */
    uint8_t (*columns)[TW_CANDIDATES]; /* for pairs: each of a band's, all zeros between sweeps */
    uint8_t **in_both; /* for pairs: by row and entry, whether the partner has it too */
} tw_row_scratch;

typedef uint32_t tw_sort_key(const tw_segment *item);

/* A stable radix sort, largest key first, of `count` items that are `width` segments each. */
static inline void tw_sort_segments(tw_segment *items, int64_t count, int64_t width,
                                    tw_sort_key *key, tw_segment *spare) {
    enum { DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };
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

#endif
