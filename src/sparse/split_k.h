/* Split-K reduction. A row of C that lies in one part is stored by that part. A row that spans
 * several gets one *slot* of shared scratch per part, and the combine stage adds the slots, on a
 * part that holds one of them unless those are busy. Empty rows are written as zeros there. */
#ifndef TW_SPARSE_SPLIT_K_H
#define TW_SPARSE_SPLIT_K_H

#include "sparse/parts.h"

typedef struct {
    int64_t first_slot;
    int32_t row, depth; /* `depth` parts have entries in it */
} tw_split_row;

/* A part's share of the combine stage. */
typedef struct {
    int64_t first_sum;
    int64_t terms, foreign; /* in its sums; and those of them that other parts hold */
    int64_t slots;          /* that it writes */
} tw_combiner;

/* All zeros where parts are ranges of rows. tw_list_rows sets only `destinations`. */
typedef struct {
    int64_t slots;
    int64_t *destinations;  /* of each piece: a row of C, or ~slot */
    tw_combiner *combiners; /* of each part, and one more */
    tw_split_row *sums;
} tw_split_k;

/* `split_k` starts from zeros. Clear it whether or not this fails. */
tw_status tw_assign_slots(const tw_partitioning *partitioning, int64_t parts, int64_t rows,
                          tw_split_k *split_k);
/* Likewise, for pieces that need no combining. Unless `order` is NULL, it renumbers the rows. */
tw_status tw_list_rows(const tw_partitioning *partitioning, int64_t parts, const int32_t *order,
                       tw_split_k *split_k);
void tw_clear_split_k(tw_split_k *split_k);

#endif
