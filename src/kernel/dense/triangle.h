/* The contract of the kernels for Cholesky factors and triangular solves. They work on lower
 * triangles, packed into whole vectors in one of two ways.
 *
 * In *lanes*, each lane of a vector belongs to a different matrix, so the arithmetic is that of
 * scalars. Element (i, j) is vector i (i + 1) / 2 + j. Right-hand sides lie one after another.
 *
 * A *slab* is as many rows of one matrix as a vector has lanes, with a vector for each column. A
 * *square* is as many of its columns. Right-hand sides lie along the lanes, as rows.
 *
 * A pivot that is not positive becomes NaN, which spreads to all later ones. Spare lanes hold
 * rubbish, which reaches no other lane. */
#ifndef TW_KERNEL_DENSE_TRIANGLE_H
#define TW_KERNEL_DENSE_TRIANGLE_H

#include <stdbool.h>

#include "tilewise.h"

enum { TW_MOST_LANES = 16 };

/* The caller's memory: element j of lane i < count is at data + i * stride + j * step. */
typedef struct {
    char *data;
    tw_dtype dtype;
    int64_t count, stride, step;
    int64_t ahead; /* from here to what will be moved next */
} tw_lanes;

/* Up to a vector's worth of consecutive elements in each lane, `at` bytes on, and the packed vector
 * that each is. */
typedef struct {
    int64_t at;
    int32_t count;
    bool blank; /* all are zeros */
    uint16_t vectors[TW_MOST_LANES];
} tw_chunk;

/* Each slab is `pitch` bytes after the one before, and the pitch grows from slab to slab. */
typedef struct {
    char *first;
    int64_t count, pitch, growth;
} tw_slabs;

/* With L, or with its transpose. */
typedef enum { TW_FORWARD = 1, TW_BACKWARD = 2 } tw_direction;

/* The height of the register tile in which slabs are multiplied. */
enum { TW_SLABS_AT_ONCE = 3 };

typedef struct {
    void (*gather)(const tw_lanes *from, const tw_chunk *chunks, int64_t count, char *packed);
    void (*scatter)(const tw_lanes *to, const tw_chunk *chunks, int64_t count, const char *packed);
    /* These are false if some lane may have a bad pivot. */
    bool (*factor_lanes)(char *packed, int64_t order);
    bool (*solve_lanes)(const char *packed, int64_t order, tw_direction direction, bool unit,
                        char *sides, int64_t count);

    /* Loading completes the last square. Storing from NULL stores zeros. */
    void (*load)(const tw_lanes *from, int64_t columns, char *slab);
    void (*store)(const tw_lanes *to, int64_t columns, const char *slab);
    /* From column `to + c` of each slab, for c < width, subtracts the sum over k < depth of its
     * column `from + k` times lane c of pivots[k]. */
    void (*update)(const tw_slabs *slabs, int64_t to, int64_t width, int64_t from, int64_t depth,
                   const char *pivots);
    /* Solves for the square at column `to` of each slab. `square` is lower triangular going
     * forward, and upper going backward. Columns past `width` become zeros. */
    void (*substitute)(const tw_slabs *slabs, int64_t to, int64_t width, const char *square,
                       tw_direction direction, bool unit);
    void (*factor_square)(char *square, int64_t width);
    int columns_at_once;
} tw_triangle_kernel;

#endif
