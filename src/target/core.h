/* What the pieces of this library's product kernels cost on a processor core. Every kernel's price
 * is made from these, so one fit serves the whole table. The typical values, in cycles of
 * the target's clock, are fitted to AVX-512 and AVX2 kernels on one Emerald Rapids server, and
 * PADDED_PLACE on a Zen 4. */
#ifndef TW_TARGET_CORE_H
#define TW_TARGET_CORE_H

/* clang-format off */
#define TW_EACH_CORE_COST(X)                                                                       \
    /* In a step. */                                                                               \
    X(FMA,            "fma",            0.5)                                                       \
    X(FMA_LATENCY,    "fma_latency",    4)                                                         \
    X(VECTOR_LOAD,    "vector_load",    0.5)                                                       \
    X(SCALAR_LOAD,    "scalar_load",    0.7)                                                       \
    X(IN_PLACE_LOAD,  "in_place_load",  0.11) /* more, as the caller's B may not be aligned */     \
    X(SPLIT_LOAD,     "split_load",     1)    /* more, where its rows cannot be */                 \
    X(GATHERED_PIECE, "gathered_piece", 0.75) /* its index, its load and a blend */                \
    X(WINDOW_STEP,    "window_step",    1.75)                                                      \
    X(WINDOW_VECTOR,  "window_vector",  0.8)  /* loaded and picked from, for each column */        \
    X(HALF_VECTOR,    "half_vector",    0.9)  /* an instruction on one, against a whole one */     \
    X(SAMPLED_SUM,    "sampled_sum",    5)    /* across the vector of a sampled entry */           \
    X(SAMPLED_PLACE,  "sampled_place",  2)    /* taking a result to its entry */                   \
    X(PADDED_PLACE,   "padded_place",   5)    /* a dense kernel's: many rows, and padding */       \
    /* Round the steps. A loop's end is often mispredicted. */                                     \
    X(SWEEP,          "sweep",          450)                                                       \
    X(LOOP_END,       "loop_end",       3)                                                         \
    X(WIDE_ROW,       "wide_row",       2.6)                                                       \
    X(SUM_VECTOR,     "sum_vector",     0.4)                                                       \
    X(NARROW_ROW,     "narrow_row",     1.8)                                                       \
    X(NARROW_ELEMENT, "narrow_element", 0.7)                                                       \
    /* In packing and storing. */                                                                  \
    X(MOVED_ROW,      "moved_row",      8.5)                                                       \
    X(MOVED_VECTOR,   "moved_vector",   0.55)                                                      \
    X(TURNED_VECTOR,  "turned_vector",  5.5)                                                       \
    X(LISTED_ROW,     "listed_row",     300)  /* one that is stored or summed on its own */        \
    /* What a byte weighs, against one that is read and waited for. */                             \
    X(WRITTEN,        "written",        1.2)                                                       \
    X(SUMMED,         "summed",         2.5)                                                       \
    X(STREAMED,       "streamed",       0.52)                                                      \
    X(READ_IN_PLACE,  "read_in_place",  0.22)                                                      \
    X(READ_IN_ORDER,  "read_in_order",  0.26) /* from L2, under a dense kernel's many FMAs */      \
    X(RUN_START,      "run_start",      45)   /* bytes lost before a prefetcher takes up a run */  \
    X(USABLE,         "usable",         0.8)  /* of a cache, beside what streams through it */
/* clang-format on */

#define TW_NAME_COST(NAME, key, typical) TW_##NAME,
#define TW_TYPICAL_COST(NAME, key, typical) typical,

enum { TW_EACH_CORE_COST(TW_NAME_COST) TW_CORE_COSTS };

#endif
