/* What the planner learns from one pass over a pattern: enough to estimate any candidate's work in
 * constant time. Columns without entries are left out, unless few; the others are numbered by
 * *rank*. */
#ifndef TW_MATMUL_PROFILE_H
#define TW_MATMUL_PROFILE_H

#include "format/pattern.h"

enum { TW_OCTAVES = 48, TW_MOST_HEIGHTS = 8 };

typedef struct {
    const tw_pattern *pattern;
    int64_t filled_rows, longest_row;
    int64_t used;     /* columns with entries */
    int32_t *columns; /* of each rank */
    int32_t *ranks;   /* of each entry */

    /* Gaps in rank between a row's neighbouring entries, by octave. */
    int64_t gaps[TW_OCTAVES], gap_sums[TW_OCTAVES];
    /* Entries since the same column was last named, by octave. */
    int64_t reuses[TW_OCTAVES], reuse_sums[TW_OCTAVES];
    /* The columns that each run of `height` filled rows names, summed over the runs. */
    struct {
        int height;
        int64_t columns;
    } unions[TW_MOST_HEIGHTS];
} tw_profile;

void tw_want_unions(tw_profile *profile, int height);

/* `profile` is zero but for the heights wanted. Clear it whether or not this fails. */
tw_status tw_take_profile(const tw_pattern *pattern, tw_profile *profile);
void tw_clear_profile(tw_profile *profile);

/* How many (row, band) pairs hold entries, with bands of `band` ranks. */
double tw_expected_segments(const tw_profile *profile, double band);

/* How many columns a run of `entries` names. */
double tw_expected_columns(const tw_profile *profile, double entries);

/* The share of the entries that miss a least-recently-used cache of `capacity` rows of B. */
double tw_expected_misses(const tw_profile *profile, double capacity);

int64_t tw_union_columns(const tw_profile *profile, int height);

#endif
