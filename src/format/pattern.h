/* Where a sparse matrix has entries: canonical CSR without the values. Shared and immutable. */
#ifndef TW_FORMAT_PATTERN_H
#define TW_FORMAT_PATTERN_H

#include <stdbool.h>

#include "base/cache.h"
#include "base/object.h"
#include "base/status.h"

typedef struct {
    tw_object object;
    int64_t rows, columns, entries;
    int64_t *pointers; /* rows + 1 */
    int32_t *indices;  /* columns, ascending within a row */

    void *_Atomic transpose; /* a tw_pattern, built on first use */
    int64_t *origins;        /* in such a transpose: each entry's index in the original */
    void *_Atomic row_order; /* its rows by clusters, once found */
    tw_cache schedules;      /* and its analysis */

} tw_pattern;

/* The bytes that a pattern's schedules may take, and likewise the plans of each matrix on it. */
static inline int64_t tw_cache_budget(const tw_pattern *pattern) {
    return (2 << 20) + 48 * (pattern->entries + pattern->rows);
}

tw_status tw_check_dimensions(int64_t rows, int64_t columns);

/* The pointers are zeroed, and the indices uninitialised. NULL when memory runs out. */
tw_pattern *tw_pattern_create(int64_t rows, int64_t columns, int64_t entries);

/* Returns the cached transpose, which lives as long as `pattern`. After NULL, return
 * tw_null_status(). */
tw_pattern *tw_pattern_transpose(tw_pattern *pattern);

/* Where part `part` begins when the rows are cut into ranges of equal weight. A row weighs its
 * entries and `row_weight`. */
int64_t tw_row_at_share(const tw_pattern *pattern, int64_t row_weight, int64_t parts, int64_t part);

enum { TW_MOST_SIDE = 16 };

/* The pattern of the square blocks that hold an entry; those at the edges may be ragged. `*mask` is
 * NULL if there are more than `most`. */
tw_status tw_mask_of(const tw_pattern *pattern, int64_t side, int64_t most, tw_pattern **mask);

/* The pattern of the aligned runs of `run` columns, a power of two, that hold an entry. NULL when
 * memory runs out. */
tw_pattern *tw_runs_of(const tw_pattern *pattern, int run);

/* Whether an entry of a row that begins at `first` is the first of its run. */
static inline bool tw_begins_run(const tw_pattern *pattern, int64_t first, int64_t entry, int run) {
    return entry == first || (pattern->indices[entry] ^ pattern->indices[entry - 1]) >= run;
}

/* The middle step of a counting sort. Before: pointers[i + 1] counts row i. After: it is where row
 * i starts, so that pointers[i + 1]++ yields the row's positions and ends as row i + 1's start. */
void tw_counts_to_cursors(int64_t *pointers, int64_t rows);

/* The index of an entry, or -1 if it is absent. */
static inline int64_t tw_find_entry(const tw_pattern *pattern, int64_t row, int64_t column) {
    int64_t entry = pattern->pointers[row], left = pattern->pointers[row + 1] - entry;
    for (; left > 1; left -= left / 2)
        entry += pattern->indices[entry + left / 2] <= column ? left / 2 : 0;
    return left && pattern->indices[entry] == column ? entry : -1;
}

/* One step of merging `count` rows from `first` on: the least column under their cursors, or
 * the pattern's columns if all have reached their ends. */
static inline int64_t tw_least_column(const tw_pattern *pattern, int64_t first, int64_t count,
                                      const int64_t *cursors) {
    int64_t least = pattern->columns;
    for (int64_t i = 0; i < count; i++)
        if (cursors[i] < pattern->pointers[first + i + 1] && pattern->indices[cursors[i]] < least)
            least = pattern->indices[cursors[i]];
    return least;
}

#endif
