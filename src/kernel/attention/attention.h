/* The kernels of softmax and attention.
 *
 * Attention works on a *tile* of queries, one to a lane, and keeps everything transposed: a row for
 * each element of the depth, or for each key, and a column for each query. Keys and values are then
 * read in place, an element at a time, and the softmax needs nothing across a vector. The softmax
 * is online: a tile takes its keys a *chunk* at a time, and rescales its accumulators as the
 * running maximum grows.
 *
 * Backward, a tile keeps its scores. With P the weights, G the gradient at the output, dP = G V^T
 * and dS = P * (dP - the row sums of P * dP):
 *
 *     pass        in the lanes    a chunk's rows    results
 *     attend      Q               K, V              P V
 *     score       Q, G            K, V              P and dP, and the statistics
 *     at queries                  K                 dS, and scale dS K
 *     to keys                                       adds dS^T Q and P^T G to an item's sums
 *     at keys     K, V            Q, G              scale dS^T Q, and P^T G
 *
 * The last two give the same bits. `to keys` needs one thread to take the whole item. `at keys`
 * does not, but makes P and dP again from the statistics.
 */
#ifndef TW_KERNEL_ATTENTION_ATTENTION_H
#define TW_KERNEL_ATTENTION_ATTENTION_H

#include <stdbool.h>
#include <stdint.h>

/* The rows of scores that a kernel may write beyond a chunk's. */
enum { TW_SPARE_SCORES = 16 };

/* Of a query: its greatest score, the sum of exp(score - greatest), and the sum of P * dP. After
 * scoring, the total is its reciprocal. */
enum { TW_GREATEST, TW_TOTAL, TW_EXPECTED, TW_STATISTICS };

typedef struct {
    int vectors; /* in a row */
    int64_t depth, value_depth;
    double scale;
    /* Forward: weights are computed times a power of two, which keeps the tiny ones, and keeps them
     * normal. The sums then overflow earlier. */
    bool lifted;
    char *operands[2]; /* `depth` rows, and `value_depth` rows */
    char *sums[2];     /* a row for each element of the results */
    char *statistics;  /* a row each */
    char *scores, *products;
    int64_t kept;     /* their rows, after scoring */
    char *at_keys[2]; /* an item's sums: for each key, a row of whole vectors */
} tw_attention_tile;

typedef struct {
    int64_t count;
    const char *const *rows[2]; /* of `depth` and of `value_depth` */
    int64_t apart[2];           /* the bytes between their elements; for one query, contiguous */
    const uint64_t *lanes;      /* for each row, the lanes that see it; NULL: all of them */
    const char *bias;           /* NULL, or laid out as the scores */
    const char *statistics;     /* at keys: TW_STATISTICS numbers for each of an item's queries */
    const int32_t *indices;     /* of the rows among those, or among the keys */
    int64_t before;             /* the rows of scores that earlier chunks have left */
} tw_attention_chunk;

typedef struct {
    void (*begin)(const tw_attention_tile *tile);
    /* A hidden row is multiplied by zero, which an Inf or NaN survives. */
    void (*update)(const tw_attention_tile *tile, const tw_attention_chunk *chunk);
    /* Leaves the results in the sums. A lane that saw no row has zeros. */
    void (*end)(const tw_attention_tile *tile);
} tw_attention_pass;

typedef enum {
    TW_ATTEND,
    TW_SCORE,
    TW_AT_KEYS,
    TW_AT_QUERIES,
    TW_ONE_QUERY, /* attends with vectors along the depth */
    TW_ATTENTION_PASSES
} tw_pass_kind;

typedef struct {
    int most_vectors;
    tw_attention_pass passes[TW_ATTENTION_PASSES];
    /* For the first `lanes`, whose Q and G are in `rows` of whole vectors. */
    void (*to_keys)(const tw_attention_tile *tile, const tw_attention_chunk *chunk, int64_t lanes,
                    char *const rows[2]);

    /* On contiguous rows, which may be the same. A score of -Inf takes no part. */
    void (*softmax)(const void *scores, int64_t count, double scale, void *to);
    void (*softmax_gradient)(const void *weights, const void *gradient, int64_t count, double scale,
                             void *to);
} tw_attention_kernel;

#endif
