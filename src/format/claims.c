/* In order of address, only neighbours can meet. Tensors that interleave, as a matrix's columns do,
 * are all neighbours; wound round a circle as long as the matrix's rows, they no longer are. */
#include "format/claims.h"

#include <stdlib.h>

#include "base/sizes.h"

static int by_address(const void *first, const void *second) {
    const tw_claim *a = first, *b = second;
    return (a->span.first > b->span.first) - (a->span.first < b->span.first);
}

static void sort_spans(tw_claim *claims, int64_t count) {
    qsort(claims, (size_t)count, sizeof *claims, by_address);
}

static int64_t longest_step(const tw_tensor *tensor) {
    int64_t longest = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1)
            longest = tw_max(longest, llabs(tensor->strides[axis]));
    return longest;
}

/* Turns sorted spans into sorted arcs, unless one would pass the circle's start. */
static void wind(tw_claim *claims, int64_t count, int64_t period) {
    const uintptr_t start = claims->span.first, circle = (uintptr_t)period;
    for (int pass = 0; pass < 2; pass++) {
        for (tw_claim *c = claims; c < claims + count; c++) {
            tw_span arc = tw_span_of(c->tensor, period);
            arc.first = (arc.first - start) % circle;
            if (arc.bytes > circle - arc.first)
                return;
            c->span = pass ? arc : c->span;
        }
    }
    sort_spans(claims, count);
}

static tw_status check_pair(const tw_claim *written, const tw_claim *other) {
    return tw_check_apart(written->tensor, "an output", other->tensor,
                          other->written ? "another" : "an input");
}

static tw_status check_neighbours(tw_claim *claims, int64_t count) {
    const int64_t period = count > 2 ? longest_step(claims->tensor) : 0;
    if (period)
        wind(claims, count, period);
    for (const tw_claim *a = claims, *end = claims + count; a < end; a++)
        for (const tw_claim *b = a + 1; b < end && b->span.first - a->span.first < a->span.bytes;
             b++)
            if (a->written || b->written)
                TW_TRY(a->written ? check_pair(a, b) : check_pair(b, a));
    return TW_OK;
}

tw_status tw_check_claims(tw_claim *claims, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        claims[i].span = tw_span_of(claims[i].tensor, 0);
    sort_spans(claims, count);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        uintptr_t reach = 0;
        bool written = false;
        for (; end < count && (end == first || claims[end].span.first < reach); end++) {
            const uintptr_t own = claims[end].span.first + claims[end].span.bytes;
            reach = own > reach ? own : reach;
            written |= claims[end].written;
        }
        if (written)
            TW_TRY(check_neighbours(claims + first, end - first));
    }
    return TW_OK;
}
