/* The order of the rows within a sweep.
 *
 * Rows go by their number of entries. Those of a group then need little padding, and the kernel's
 * inner loop runs the same count many times over, which branch predictors follow. For a sharing
 * kernel they are also paired, so that a pair's columns coincide far more often than by chance. */
#ifndef TW_MATMUL_ORDER_H
#define TW_MATMUL_ORDER_H

#include <stdint.h>

/* One row's entries in a band. */
typedef struct {
    int64_t begin;
    uint32_t count;
    uint16_t row;    /* in its block */
    uint16_t shared; /* in the first row of a pair */
} tw_segment;

/* A segment's ranks as a set, modulo its size: exact in the bands that fit in L1. */
enum { TW_SIGNATURE_WORDS = 4 };
typedef struct {
    uint64_t words[TW_SIGNATURE_WORDS];
} tw_signature;

/* How many rows are looked at for each row's partner. The gain grows as the root of its logarithm.
 */
enum { TW_PARTNERS_TRIED = 48 };

/* Longest first, and stable. `spare` and `signatures` are room for `count` items. */
void tw_sort_by_length(tw_segment *rows, int64_t count, tw_segment *spare);

/* Makes pairs of sorted rows: rows 2i and 2i + 1. An odd one comes last. */
void tw_pair_up(const int32_t *ranks, tw_segment *rows, int64_t count, tw_segment *spare,
                tw_signature *signatures);

#endif
