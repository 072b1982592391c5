/* A sweep over the tensors' address ranges, so that only neighbours are compared. The ranges of
 * interleaved tensors, such as one matrix's columns, all intersect; taken modulo the row stride,
 * they are disjoint again. */
#include "tensor/overlap.h"

#include <stdlib.h>

#include "base/sizes.h"

static int by_address(const void *first, const void *second) {
    const tw_access *a = first, *b = second;
    return (a->span.first > b->span.first) - (a->span.first < b->span.first);
}

static void sort_spans(tw_access *accesses, int64_t count) {
    qsort(accesses, (size_t)count, sizeof *accesses, by_address);
}

static int64_t largest_stride(const tw_tensor *tensor) {
    int64_t longest = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1)
            longest = tw_max(longest, llabs(tensor->strides[axis]));
    return longest;
}

/* Reduces the spans modulo `period` and sorts them again, unless one would wrap around. */
static void reduce_spans(tw_access *accesses, int64_t count, int64_t period) {
    const uintptr_t start = accesses->span.first, modulus = (uintptr_t)period;
    for (int pass = 0; pass < 2; pass++) {
        for (tw_access *c = accesses; c < accesses + count; c++) {
            tw_span residue = tw_span_of(c->tensor, period);
            residue.first = (residue.first - start) % modulus;
            if (residue.bytes > modulus - residue.first)
                return;
            c->span = pass ? residue : c->span;
        }
    }
    sort_spans(accesses, count);
}

static tw_status check_pair(const tw_access *written, const tw_access *other) {
    return tw_check_apart(written->tensor, "an output", other->tensor,
                          other->written ? "another" : "an input");
}

static tw_status check_neighbours(tw_access *accesses, int64_t count) {
    const int64_t period = count > 2 ? largest_stride(accesses->tensor) : 0;
    if (period)
        reduce_spans(accesses, count, period);
    for (const tw_access *a = accesses, *end = accesses + count; a < end; a++)
        for (const tw_access *b = a + 1; b < end && b->span.first - a->span.first < a->span.bytes;
             b++)
            if (a->written || b->written)
                TW_TRY(a->written ? check_pair(a, b) : check_pair(b, a));
    return TW_OK;
}

tw_status tw_check_overlaps(tw_access *accesses, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        accesses[i].span = tw_span_of(accesses[i].tensor, 0);
    sort_spans(accesses, count);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        uintptr_t reach = 0;
        bool written = false;
        for (; end < count && (end == first || accesses[end].span.first < reach); end++) {
            const uintptr_t own = accesses[end].span.first + accesses[end].span.bytes;
            reach = own > reach ? own : reach;
            written |= accesses[end].written;
        }
        if (written)
            TW_TRY(check_neighbours(accesses + first, end - first));
    }
    return TW_OK;
}
