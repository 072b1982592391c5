#include "ids.h"

#include "format/pattern.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

static void sort_by_digit(const int32_t *from, int64_t count, int shift, int32_t *to) {
    int64_t cursors[DIGITS + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        cursors[(from[i] >> shift) % DIGITS + 1]++;
    tw_counts_to_cursors(cursors, DIGITS);
    for (int64_t i = 0; i < count; i++)
        to[cursors[(from[i] >> shift) % DIGITS + 1]++] = from[i];
}

/* A radix sort in three passes. */
tw_status tw_distinct_ids(const int32_t *ids, int64_t count, tw_array *set) {
    int32_t *sorted = tw_array_extend(set, count, sizeof *sorted);
    int32_t *spare = sorted ? tw_allocate(count, sizeof *spare) : NULL;
    if (!spare)
        return TW_ERROR_MEMORY;
    sort_by_digit(ids, count, 0, sorted);
    sort_by_digit(sorted, count, DIGIT_BITS, spare);
    sort_by_digit(spare, count, 2 * DIGIT_BITS, sorted);
    free(spare);
    set->count = 0;
    for (int64_t i = 0; i < count; i++)
        if (!i || sorted[i] != sorted[set->count - 1])
            sorted[set->count++] = sorted[i];
    tw_array_trim(set, sizeof *sorted);
    return TW_OK;
}

int64_t *tw_lower_bounds(const int32_t *set, int64_t members, const int32_t *ids, int64_t count) {
    int64_t *places = tw_allocate(count, sizeof *places);
    for (int64_t i = 0; places && i < count; i++)
        places[i] = tw_lower_bound(set, members, ids[i]);
    return places;
}
