/* What the pieces of this library's product kernels cost on a processor core. Every kernel's price
 * is made from these, so one fit serves the whole table. The typical values, in cycles of
 * the target's clock, are a blend of several fits on one Skylake server. */
#ifndef TW_TARGET_CORE_H
#define TW_TARGET_CORE_H

/* clang-format off */
#define TW_EACH_CORE_COST(X)                                                                       \
    /* In a step. */                                                                               \
    X(FMA,            "fma",            0.6)                                                       \
    X(FMA_LATENCY,    "fma_latency",    5.5)                                                       \
    X(VECTOR_LOAD,    "vector_load",    0.82)                                                      \
    X(SCALAR_LOAD,    "scalar_load",    1.1)                                                       \
    X(IN_PLACE_LOAD,  "in_place_load",  0.12) /* more, as the caller's B may not be aligned */     \
    X(SPLIT_LOAD,     "split_load",     1.2)  /* more, where its rows cannot be */                 \
    X(GATHERED_PIECE, "gathered_piece", 1.4)  /* its index, its load and a blend */                \
    X(WINDOW_STEP,    "window_step",    2.1)                                                       \
    X(WINDOW_VECTOR,  "window_vector",  1.3)  /* loaded and picked from, for each column */        \
    X(HALF_VECTOR,    "half_vector",    0.9)  /* an instruction on one, against a whole one */     \
    X(SAMPLED_SUM,    "sampled_sum",    8)    /* across the vector of a sampled entry */           \
    X(SAMPLED_PLACE,  "sampled_place",  3)    /* taking a result to its entry */                   \
    /* Round the steps. A loop's end is often mispredicted. */                                     \
    X(SWEEP,          "sweep",          700)                                                       \
    X(LOOP_END,       "loop_end",       8)                                                         \
    X(WIDE_ROW,       "wide_row",       5.2)                                                       \
    X(SUM_VECTOR,     "sum_vector",     0.45)                                                      \
    X(NARROW_ROW,     "narrow_row",     2.8)                                                       \
    X(NARROW_ELEMENT, "narrow_element", 1)                                                         \
    /* In packing and storing. */                                                                  \
    X(MOVED_ROW,      "moved_row",      14)                                                        \
    X(MOVED_VECTOR,   "moved_vector",   0.5)                                                       \
    X(TURNED_VECTOR,  "turned_vector",  9)                                                         \
    X(LISTED_ROW,     "listed_row",     300)  /* one that is stored or summed on its own */        \
    /* What a byte weighs, against one that is read and waited for. */                             \
    X(WRITTEN,        "written",        1.6)                                                       \
    X(SUMMED,         "summed",         1.6)                                                       \
    X(STREAMED,       "streamed",       0.65)                                                      \
    X(READ_IN_PLACE,  "read_in_place",  0.22)                                                      \
    X(READ_IN_ORDER,  "read_in_order",  0.17) /* from L2, under a dense kernel's many FMAs */      \
    X(RUN_START,      "run_start",      52)   /* bytes lost before a prefetcher takes up a run */  \
    X(USABLE,         "usable",         0.72) /* of a cache, beside what streams through it */
/* clang-format on */

#define TW_NAME_COST(NAME, key, typical) TW_##NAME,
#define TW_TYPICAL_COST(NAME, key, typical) typical,

enum { TW_EACH_CORE_COST(TW_NAME_COST) TW_CORE_COSTS };

#endif
