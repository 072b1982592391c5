#include "format/canonical.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "tensor/element.h"

/* The places in a range where the column fails to rise. */
static int64_t count_descents(const int32_t *columns, int64_t count) {
    enum { RUN = 1 << 20 }; /* so that the vector lanes can count in 32 bits */
    int64_t total = 0;
    for (int64_t first = 1; first < count; first += RUN) {
        int32_t descents = 0;
        const int64_t end = tw_min(first + RUN, count);
#pragma GCC unroll 4
        for (int64_t i = first; i < end; i++)
            descents += columns[i] <= columns[i - 1];
        total += descents;
    }
    return total;
}

/* True if every descent is at the start of a row. No branch depends on the rows' lengths. */
static bool is_canonical(const tw_pattern *p) {
    const int64_t *start = p->pointers;
    const int32_t *columns = p->indices;
    int64_t descents = count_descents(columns, p->entries);
    while (*start == 0 && p->entries)
        start++;
    for (; *start < p->entries; start++)
        descents -= (start[0] < start[1]) & (columns[*start] <= columns[*start - 1]);
    return descents == 0;
}

typedef struct {
    int32_t column;
    double value;
} entry;

enum { SHORT_ROW = 96, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* An entry's rank is the number that go before it. Quadratic, but vectorised and free of the
 * mispredicted branches that dominate an insertion sort. */
static entry *rank_sort(const int32_t *columns, int32_t count, const entry *from, entry *to) {
    enum { LANES = 8 };
    int32_t keys[SHORT_ROW + LANES], ranks[SHORT_ROW + LANES];
    memcpy(keys, columns, (size_t)count * sizeof *keys);
    memset(keys + count, 0, LANES * sizeof *keys);
    for (int32_t first = 0; first < count; first += LANES) {
        typedef int32_t vector __attribute__((vector_size(LANES / 2 * sizeof(int32_t))));
        vector own[2], smaller[2] = {{0}, {0}};
        memcpy(own, keys + first, sizeof own);
        for (int32_t j = 0; j < count; j++) {
            smaller[0] -= own[0] > columns[j];
            smaller[1] -= own[1] > columns[j];
        }
        memcpy(ranks + first, smaller, sizeof smaller);
    }
    uint8_t duplicates[SHORT_ROW] = {0};
    for (int32_t i = 0; i < count; i++)
        to[ranks[i] + duplicates[ranks[i]]++] = from[i];
    return to;
}

/* Least significant digit first. Returns whichever array holds the result. */
static entry *radix_sort(int64_t columns, int64_t count, entry *from, entry *to) {
    for (int shift = 0; (columns - 1) >> shift; shift += DIGIT_BITS) {
        int64_t starts[DIGITS + 1] = {0}, *cursors = starts + 1;
        for (int64_t i = 0; i < count; i++)
            cursors[from[i].column >> shift & (DIGITS - 1)]++;
        tw_counts_to_cursors(starts, DIGITS);
        for (int64_t i = 0; i < count; i++)
            to[cursors[from[i].column >> shift & (DIGITS - 1)]++] = from[i];
        entry *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

/* Stably sorts the `count` entries from `first` on, and stores their sums from `to` on. Returns the
 * end of those. */
static int64_t sort_row(tw_csr *csr, int64_t first, int64_t count, entry *scratch, int64_t to) {
    int32_t *columns = csr->pattern->indices;
    void *values = csr->values;
    const tw_dtype dtype = csr->dtype;
    for (int64_t i = 0; i < count; i++)
        scratch[i] = (entry){columns[first + i], tw_get_real(values, dtype, first + i)};
    const entry *e = count <= SHORT_ROW
                         ? rank_sort(columns + first, (int32_t)count, scratch, scratch + count)
                         : radix_sort(csr->pattern->columns, count, scratch, scratch + count);
    for (const entry *end = e + count; e < end; to++) {
        double sum = e->value;
        for (columns[to] = e->column; ++e < end && e->column == columns[to];)
            sum += e->value;
        tw_set_real(values, dtype, to, sum);
    }
    return to;
}

static void *shrink(void *array, int64_t count, size_t size) {
    tw_array whole = {array, count, count};
    tw_array_trim(&whole, size);
    return whole.items;
}

tw_status tw_make_canonical(tw_csr *csr) {
    tw_pattern *p = csr->pattern;
    if (is_canonical(p))
        return TW_OK;
    int64_t longest = 0, kept = 0;
    for (int64_t row = 0; row < p->rows; row++)
        longest = tw_max(longest, p->pointers[row + 1] - p->pointers[row]);
    entry *scratch = tw_allocate(2 * longest, sizeof *scratch);
    if (!scratch)
        return TW_ERROR_MEMORY;
    const size_t size = tw_dtype_size(csr->dtype);
    tw_status status = TW_OK;
    for (int64_t row = 0, first = 0, count; row < p->rows && !status; row++, first += count) {
        count = p->pointers[row + 1] - first;
        const bool stays = kept == first && !count_descents(p->indices + first, count);
        kept = p->pointers[row + 1] =
            stays ? kept + count : sort_row(csr, first, count, scratch, kept);
        status = tw_poll_between(first, first + count);
    }
    free(scratch);
    TW_TRY(status);
    if (kept < p->entries - p->entries / 8) {
        p->indices = shrink(p->indices, kept, sizeof *p->indices);
        csr->values = shrink(csr->values, kept, size);
    }
    p->entries = kept;
    return TW_OK;
}
