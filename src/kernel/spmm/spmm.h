/* The SpMM microkernels' arguments, and the prices of their instructions. */
#ifndef TW_KERNEL_SPMM_SPMM_H
#define TW_KERNEL_SPMM_SPMM_H

#include "kernel/epilogue/epilogue.h"
#include "kernel/stream.h"

struct tw_spmm_args {
    tw_stream stream;
    tw_b_panel b;
    const char *from; /* accumulators to continue from, in whole units; NULL: zeros */
    char *to;         /* contiguous rows; may be `from` */
    int64_t from_row, to_row;
    bool prefetch;        /* `to`, and B if it is read in place, are not in cache */
    bool prefetch_stream; /* nor is A */
    bool bypass;          /* `to` would not stay in any cache, so it may be written past them */
    /* Narrow kernels take neither of these. `row_map` gives each row's place in `to` and in the
     * bias. With an epilogue exactly `b.columns` are stored, and without one whole units. */
    const int64_t *row_map;
    const tw_epilogue_args *epilogue;
    const tw_rescale *rescale; /* in int8, before the epilogue; NULL: the sums stay integers */
};

/* The reference kernel: accumulators += value * the row of the panel at `row`, at any strides. */
typedef void tw_axpy_kernel(const tw_b_panel *b, const char *row, const void *value,
                            char *accumulators);

/* A window kernel takes so many strips of one column at once. */
enum { TW_WINDOW_COLUMNS = 4 };

/* clang-format off */
#define TW_SPMM_COSTS(X)                                                                           \
    /* Per step. */                                                                                \
    X(IN_PLACE_LOAD,  "in_place_load",  0.11) /* extra: the caller's B may not be aligned */       \
    X(SPLIT_LOAD,     "split_load",     1)    /* extra, where its rows cannot be */                \
    X(GATHERED_PIECE, "gathered_piece", 0.75) /* narrow.h: an index, a load and a blend */         \
    X(WINDOW_STEP,    "window_step",    1.75) /* window.h */                                       \
    X(WINDOW_VECTOR,  "window_vector",  0.8)  /* loaded and permuted, per column */                \
    /* Per sweep, group and row. A loop's end is often mispredicted. */                            \
    X(SWEEP,          "sweep",          450)                                                       \
    X(LOOP_END,       "loop_end",       3)                                                         \
    X(WIDE_ROW,       "wide_row",       2.6)                                                       \
    X(SUM_VECTOR,     "sum_vector",     0.4)                                                       \
    X(NARROW_ROW,     "narrow_row",     1.8)                                                       \
    X(NARROW_ELEMENT, "narrow_element", 0.7)
/* clang-format on */

#endif
