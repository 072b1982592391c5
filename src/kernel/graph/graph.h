/* The kernels of message passing. Each sweeps some rows of an adjacency in CSR form, read in place.
 * A row stands for its *near* node, and its entries name *far* ones: targets and their sources, or,
 * in a backward pass, sources and their targets. Entries are taken in order, whatever the sweep. */
#ifndef TW_KERNEL_GRAPH_GRAPH_H
#define TW_KERNEL_GRAPH_GRAPH_H

#include <stdbool.h>

#include "tilewise.h"

/* Contiguous rows of the kernel's type. */
typedef struct {
    char *data;
    int64_t stride;
} tw_rows;

static inline char *tw_row(tw_rows rows, int64_t row) {
    return rows.data + row * rows.stride;
}

typedef struct {
    const int64_t *pointers;
    const int32_t *indices;
    int64_t first, end; /* the rows to sweep */
    int64_t entries;    /* in all rows: prefetching looks past `end` */
    bool prefetch;      /* the far rows are not in cache */
} tw_adjacency;

/* With w an entry's weight, a row of `out` is its scale times: */
typedef enum {
    TW_GATHER_SUM,  /* the sum of w * far */
    TW_GATHER_MEAN, /* that, over the number of entries */
    TW_GATHER_MAX,  /* the greatest w * far, or 0 */
    /* Unscaled, a *peak* row of twice the width: that greatest term, and then `near`, a gradient,
     * divided among the terms that reach it. */
    TW_GATHER_PEAKS,
    /* The sum of w times the shares of the far peak rows that w * near reaches. */
    TW_GATHER_SHARES
} tw_gather_op;

typedef struct {
    tw_adjacency edges;
    tw_gather_op op;
    int64_t width;
    tw_rows near, far, out;
    /* The sweep's i-th entry, from node j, has its weight at i * entry_step + j * node_step. */
    const char *weights;
    int64_t entry_step, node_step;
    tw_rows scales; /* one element each */
} tw_gather_args;

/* The operands of graph attention, or the gradients at them. */
typedef struct {
    tw_rows queries, keys, values, mix, bias;
} tw_attention_rows;

typedef struct {
    tw_adjacency edges;
    /* By target, each entry's row of the bias, or -1. By source, its place in the order by target.
     * NULL: its own place. */
    const int64_t *origins;
    tw_scoring scoring;
    int64_t heads, depth, value_depth;
    double scale, slope, dropout;
    uint64_t seed;
    tw_attention_rows in, at;
    tw_rows out; /* in the backward pass, the gradient there */
    /* From one backward sweep to the other: an entry's weights, and the gradients at its scores. */
    tw_rows notes;
    char *scratch;
} tw_graph_attention_args;

typedef struct {
    void (*gather)(const tw_gather_args *args);
    /* For each entry the dot product of the near and far rows, times the row's scale, into `out`.
     * Under TW_GATHER_SHARES the near rows are peak rows. */
    void (*sample)(const tw_gather_args *args);

    int64_t (*attention_scratch_bytes)(const tw_graph_attention_args *args);
    void (*attend)(const tw_graph_attention_args *args);
    /* By target: the notes, the gradients at the queries and the bias, and these rows' part of that
     * at the mix. Then by source: the gradients at the keys and the values. */
    void (*attend_to_targets)(const tw_graph_attention_args *args);
    void (*attend_to_sources)(const tw_graph_attention_args *args);
} tw_graph_kernel;

#endif
