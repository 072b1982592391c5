/* The kernels of softmax and attention.
 *
 * Attention works on a *tile* of queries, one to a lane, and keeps everything transposed: a row for
 * each element of the depth, or for each key, and a column for each query. Keys and values are then
 * read in place, an element at a time, and the softmax needs nothing across a vector. The softmax
 * is online: a tile takes its keys a *chunk* at a time, and rescales its accumulators as the
 * running maximum grows. */
#ifndef TW_KERNEL_ATTENTION_ATTENTION_H
#define TW_KERNEL_ATTENTION_ATTENTION_H

#include <stdbool.h>
#include <stdint.h>

/* The rows of scores that a kernel may write beyond a chunk's. */
enum { TW_SPARE_SCORES = 8 };

typedef struct {
    int vectors; /* in a row: 1, 2, or `most_vectors` */
    int64_t depth, value_depth;
    char *queries; /* `depth` rows */
    char *sums;    /* `value_depth` rows */
    char *greatest,
        *total; /* a row each: the greatest score, and the sum of exp(score - greatest) */
    char *scores;
} tw_query_tile;

typedef struct {
    int64_t count;
    const char *const *keys, *const *values; /* contiguous rows */
    const uint64_t *lanes; /* for each key, the queries that see it; NULL: all of them */
} tw_key_chunk;

typedef struct {
    int most_vectors;
    void (*begin)(const tw_query_tile *tile, double scale);
    /* A hidden key's value is multiplied by zero, which an Inf or NaN survives. */
    void (*update)(const tw_query_tile *tile, const tw_key_chunk *chunk);
    /* Divides the sums by the totals. A query that saw no key keeps zeros. */
    void (*end)(const tw_query_tile *tile);

    /* On contiguous rows, which may be the same. A score of -Inf takes no part. */
    void (*softmax)(const void *scores, int64_t count, double scale, void *to);
    void (*softmax_gradient)(const void *weights, const void *gradient, int64_t count, double scale,
                             void *to);
} tw_attention_kernel;

#endif
