/* Picking rows out of tensors and sparse matrices. Nothing here communicates. */
#ifndef TW_MPI_ROWS_H
#define TW_MPI_ROWS_H

#include "format/sparse.h"

/* If the types differ, both are floats. */
void tw_copy_line(const char *from, tw_dtype from_type, int64_t from_step, char *to,
                  tw_dtype to_type, int64_t to_step, int64_t length);

/* Some of a tensor's rows: list[first], list[first + 1] and so on or, without a list, a run. */
typedef struct {
    const tw_tensor *tensor;
    const int64_t *list;
    int64_t first;
} tw_row_list;

/* Likewise, between rows of one shape. */
void tw_copy_rows(tw_row_list from, tw_row_list to, int64_t count);

/* A row-major layout, without memory, of `count` rows in the shape of a checked tensor's. */
tw_tensor tw_rows_like(const tw_tensor *tensor, tw_dtype dtype, int64_t count);

/* The same with memory, which tw_tensor_free releases. */
tw_status tw_create_rows(const tw_tensor *like, tw_dtype dtype, int64_t count, tw_tensor *out);

/* What a checked tensor's row takes in such a layout, and what all of it takes. */
int64_t tw_row_bytes(const tw_tensor *tensor);
int64_t tw_bytes_of(const tw_tensor *tensor);

/* Refuses a tensor that has not `count` rows. */
tw_status tw_check_rows(const tw_tensor *tensor, int64_t count, const char *name);

/* A matrix of the listed rows. A negative number stands for an empty one. */
tw_status tw_take_rows(const tw_sparse *a, const int64_t *list, int64_t count, tw_sparse **out);

/* A host plan for such a matrix, or for all of `a` if there is no list. */
tw_status tw_plan_rows(const tw_sparse *a, const int64_t *list, const tw_tensor *b,
                       const tw_tensor *c, const tw_matmul_options *options, tw_plan **out);

/* The matrix of `rows` rows that adds row i of its operand into row into[i]. */
tw_status tw_scatter_add_matrix(const int64_t *into, int64_t count, int64_t rows, tw_sparse **out);

#endif
