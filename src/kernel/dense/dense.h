/* The dense microkernels: GEMM, POTRF and TRSM on operands packed into whole vectors in one of two
 * layouts. Triangles are lower.
 *
 * In *lanes* (MKL's compact layout), each lane of a vector belongs to a different matrix, so the
 * arithmetic is that of scalars. Element (i, j) of a triangle is vector i (i + 1) / 2 + j.
 * Right-hand sides are column-major.
 *
 * A *slab* (BLIS's micro-panel) is as many rows of one matrix as a vector has lanes, with a vector
 * for each column. A *square* is as many of its columns. Right-hand sides are a slab's rows.
 *
 * A pivot that is not positive becomes NaN, which spreads to all later ones. Unused lanes hold
 * arbitrary values, which reach no other lane. */
#ifndef TW_KERNEL_DENSE_DENSE_H
#define TW_KERNEL_DENSE_DENSE_H

#include <stdbool.h>

#include "tilewise.h"

enum { TW_MOST_LANES = 16 };

/* The caller's memory: element j of lane i < count is at data + i * stride + j * step. */
typedef struct {
    char *data;
    tw_dtype dtype;
    int64_t count, stride, step;
    int64_t ahead; /* the prefetch distance */
} tw_lanes;

/* Up to a vector's worth of consecutive elements in each lane, from byte `at`, and the number of
 * each one's packed vector. */
typedef struct {
    int64_t at;
    int32_t count;
    bool blank; /* all are zeros */
    uint16_t vectors[TW_MOST_LANES];
} tw_chunk;

/* The chunks of one matrix, whose elements are `step` bytes apart. */
typedef struct {
    tw_chunk *chunks;
    int64_t count, step;
} tw_chunk_table;

/* Each slab is `pitch` bytes after the one before. In a triangle the pitch grows. */
typedef struct {
    char *first;
    int64_t count, pitch, growth;
} tw_slabs;

/* Substitution with L, or with its transpose. */
typedef enum { TW_FORWARD = 1, TW_BACKWARD = 2 } tw_direction;

/* POTRF runs with subnormals flushed, unless a diagonal element is positive and below this: the
 * least normal number over eps squared. Flushing then moves element (i, j) by far less than
 * eps sqrt(a_ii a_jj), which is the size of its rounding errors. */
static inline double tw_tiny_diagonal(tw_dtype dtype) {
    return dtype == TW_F32 ? 0x1p-80 : 0x1p-918;
}

/* The register tile's height, in slabs. */
enum { TW_SLABS_AT_ONCE = 3 };

/* Element (i, j) of matrix t is at data + i * row + j * column + t * item. */
typedef struct {
    char *data;
    int64_t row, column, item;
} tw_gemm_operand;

/* C = alpha A B + beta C for `count` matrices, all of the real type. With beta = 0, C is not read.
 */
typedef struct {
    tw_gemm_operand x[3]; /* A, B, C */
    int64_t m, n, k, count;
    double alpha, beta;
} tw_gemm_args;
typedef void tw_gemm_kernel(const tw_gemm_args *args);

typedef struct {
    /* Elements are whole vectors, and columns are contiguous. */
    tw_gemm_kernel *gemm_lanes;
    /* The rows of B and C are contiguous, but B's `column` is from one vector of a row to the next,
     * so that B may be in slabs. */
    tw_gemm_kernel *gemm_tiles;
    /* A's rows and B's columns are contiguous. */
    tw_gemm_kernel *gemm_dots;
    /* On `count` whole vectors: x = alpha x + beta y, where y is not read if beta is 0; and
     * *sum += scale * the sum of their squares. */
    void (*axpby)(double alpha, char *x, double beta, const char *y, int64_t count);
    void (*add_squares)(double scale, const char *x, int64_t count, char *sum);

    void (*pack_lanes)(const tw_lanes *from, const tw_chunk_table *table, char *packed);
    void (*unpack_lanes)(const tw_lanes *to, const tw_chunk_table *table, const char *packed);
    /* How many of `count` triangles, in vectors `pitch` bytes apart, have a tiny diagonal. */
    int64_t (*count_tiny_lanes)(const char *packed, int64_t pitch, int64_t order, int64_t count);
    /* These return false if some lane may have a bad pivot. */
    bool (*potrf_lanes)(char *packed, int64_t order);
    bool (*trsm_lanes)(const char *packed, int64_t order, tw_direction direction, bool unit,
                       char *rhs, int64_t nrhs);
    /* Replaces L by the lower triangle of the inverse of L L^T. */
    void (*potri_lanes)(char *packed, int64_t order);

    /* Packing pads the last square with zeros. Unpacking NULL writes zeros. */
    void (*pack_slab)(const tw_lanes *from, int64_t columns, char *slab);
    void (*unpack_slab)(const tw_lanes *to, int64_t columns, const char *slab);
    /* From column `to + c` of each slab, for c < width, subtracts the sum over k < depth of its
     * column `from + k` times lane c of vector k of `other`. */
    void (*gemm_slabs)(const tw_slabs *slabs, int64_t to, int64_t width, int64_t from,
                       int64_t depth, const char *other);
    /* Solves for the square at column `to` of each slab. `square` is lower triangular going
     * forward, and upper going backward. Columns past `width` become zeros. */
    void (*trsm_slabs)(const tw_slabs *slabs, int64_t to, int64_t width, const char *square,
                       tw_direction direction, bool unit);
    /* The same solve for one right-hand side, whose elements are contiguous and fill a vector. */
    void (*trsv_square)(const char *square, int64_t width, tw_direction direction, bool unit,
                        char *x);
    void (*potrf_square)(char *square, int64_t width);
    /* Copies lane i of each vector j > i to lane j of vector i. */
    void (*mirror_square)(char *square);
    int slab_columns; /* the register tile's width */
} tw_dense_kernels;

#endif
