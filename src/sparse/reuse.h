/* Reuse statistics from one pass over a pattern: enough to estimate any candidate's work in
 * constant time. Gaps, reuses and unions come from a sample of a large pattern's entries. Empty
 * columns are left out, unless few; the others are numbered by *rank*. */
#ifndef TW_SPARSE_REUSE_H
#define TW_SPARSE_REUSE_H

#include "format/pattern.h"

enum { TW_OCTAVES = 64, TW_MOST_HEIGHT = 63 };

typedef struct {
    const tw_pattern *pattern;
    int64_t filled_rows, longest_row;
    int64_t continuing;   /* entries that continue a diagonal from the row above */
    int64_t used;         /* columns with entries */
    int32_t *columns;     /* of each rank */
    int32_t *own_ranks;   /* NULL if every column is used, and ranks are columns */
    const int32_t *ranks; /* of each entry */

    int64_t lengths[TW_OCTAVES]; /* the filled rows, by the octave of their length */
    /* Gaps in rank between a row's neighbouring entries, by octave. */
    int64_t gaps[TW_OCTAVES], gap_sums[TW_OCTAVES];
    /* Entries since the same column was last used, by octave. */
    int64_t reuses[TW_OCTAVES], reuse_sums[TW_OCTAVES];
    /* The distinct columns in each run of h filled rows, summed over the runs, where bit h of
     * `heights` asks for them. */
    uint64_t heights;
    int64_t unions[TW_MOST_HEIGHT + 1];
} tw_reuse;

/* `reuse` is zero but for its `heights`. Clear it whether or not this fails. */
tw_status tw_measure_reuse(const tw_pattern *pattern, tw_reuse *reuse);
void tw_clear_reuse(tw_reuse *reuse);

/* A bound on the mean length of so many of the longest rows. */
double tw_mean_of_longest(const tw_reuse *reuse, double rows);

/* How many (row, band) pairs hold entries, with bands of `band` ranks. */
double tw_expected_segments(const tw_reuse *reuse, double band);

/* How many distinct columns a run of `entries` has. */
double tw_expected_columns(const tw_reuse *reuse, double entries);

/* The share of the entries that miss a least-recently-used cache of `capacity` rows of B. */
double tw_expected_misses(const tw_reuse *reuse, double capacity);

static inline int64_t tw_union_columns(const tw_reuse *reuse, int height) {
    return reuse->unions[height];
}

#endif
