/* SpMM on the arrays of an unpacked CSR, CSC or COO matrix. Unless `any_order` is set, each element
 * of the result is one chain of FMAs over its entries in stored order, whatever the width and
 * however the rows are shared out.
 */
#ifndef TW_KERNEL_SPMM_CSR_H
#define TW_KERNEL_SPMM_CSR_H

#include <stdbool.h>

#include "tilewise.h"

/* A run of lines: rows for the gather, columns for the scatter. Indices have been checked, and a
 * line has fewer than 2^32 entries. */
typedef struct {
    int64_t lines;
    const char *pointers;         /* lines + 1, of which only differences count */
    const char *indices, *values; /* from the first line's first entry */
    tw_dtype pointer_type, index_type;
    /* COO, for the scatter: each line is one entry, and `pointers` holds its row of B. */
    bool triples;
    bool any_order; /* a row's terms may be summed in another order, which is the same every time */
    /* The lines are short, and no processor would predict their lengths. Never with `triples`, and
     * for the gather only with `any_order`. */
    bool irregular;
    const char *b; /* rows of `columns` contiguous elements, as `to` has */
    char *to;
    int64_t b_row, to_row, columns;
} tw_csr_args;

/* The gather sets row i of `to` to the sum of value * B[index] over line i. The scatter adds
 * value * B[i] to row `index` of `to`. */
typedef void tw_csr_kernel(const tw_csr_args *args);

/* Whether `count` int32 or int64 numbers all lie in [0, limit); and whether `count` + 1 pointers
 * are not negative and ascend by less than 2^32 at a time. */
typedef bool tw_indices_kernel(const void *indices, tw_dtype type, int64_t count, int64_t limit);
typedef bool tw_pointers_kernel(const void *pointers, tw_dtype type, int64_t count);

#endif
