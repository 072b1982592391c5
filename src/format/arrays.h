/* Helpers for importing and exporting a caller's tw_sparse_arrays. */
#ifndef TW_FORMAT_ARRAYS_H
#define TW_FORMAT_ARRAYS_H

#include <string.h>

#include "base/status.h"

/* CSR, CSC and BSR alike: `lines` rows or columns of blocks, with indices below `extent`. */
typedef struct {
    int64_t lines, extent;
    int64_t height, width;         /* of a block; 1 unless BSR */
    int64_t values;                /* the total number */
    const char *line, *coordinate; /* "row" and "column", or as the format has it */
} tw_grid;

/* Checks every field, but not what the arrays hold. */
tw_status tw_check_arrays(const tw_sparse_arrays *arrays, tw_grid *grid);

/* These check the pointers, and the indices too, one at a time, and name the first that is bad. */
tw_status tw_check_pointers(const tw_sparse_arrays *arrays, const tw_grid *grid);
tw_status tw_check_indices(const tw_sparse_arrays *arrays, const tw_grid *grid);

tw_status tw_check_blocks(int64_t rows, int64_t columns, int64_t height, int64_t width);

static inline int64_t tw_get_index(const void *array, tw_dtype type, int64_t i) {
    if (type == TW_I32) {
        int32_t index;
        memcpy(&index, (const char *)array + i * (int64_t)sizeof index, sizeof index);
        return index;
    }
    int64_t index;
    memcpy(&index, (const char *)array + i * (int64_t)sizeof index, sizeof index);
    return index;
}

static inline void tw_set_index(void *array, tw_dtype type, int64_t i, int64_t index) {
    int32_t narrow = (int32_t)index;
    if (type == TW_I32)
        memcpy((char *)array + i * (int64_t)sizeof narrow, &narrow, sizeof narrow);
    else
        memcpy((char *)array + i * (int64_t)sizeof index, &index, sizeof index);
}

#endif
