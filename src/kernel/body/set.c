/* One kernel set. The build compiles this file for each instruction set and type, and it gathers
 * the bodies, so that nothing but the set needs a name outside. */
#include "kernel/body/attend.h"
#include "kernel/body/careful.h"
#include "kernel/body/folds.h"
#include "kernel/body/narrow.h"
#include "kernel/body/pack.h"
#include "kernel/body/sample.h"
#include "kernel/body/store.h"
#include "kernel/body/wide.h"
#include "kernel/body/window.h"

extern const tw_kernel_set TW_SYMBOL(tw_set);
extern const tw_triangle_kernel TW_SYMBOL(tw_triangle);

#define KERNEL(name, kind, height, ...)                                                            \
    static const tw_kernel name = {.set = &TW_SYMBOL(tw_set),                                      \
                                   .family = (kind),                                               \
                                   .rows = (height),                                               \
                                   .sweep = sweep_##name,                                          \
                                   __VA_ARGS__}

/* A kernel whose vectors lie along the panel: `rows` x `most` registers of sums. It has a function
 * for each width, so that each gets its registers allotted alone. */
/* clang-format off */
#define EACH_WIDTH(X, ...)                                                                         \
    X(1, __VA_ARGS__)  X(2, __VA_ARGS__)  X(3, __VA_ARGS__)  X(4, __VA_ARGS__)                     \
    X(5, __VA_ARGS__)  X(6, __VA_ARGS__)  X(7, __VA_ARGS__)  X(8, __VA_ARGS__)                     \
    X(9, __VA_ARGS__)  X(10, __VA_ARGS__) X(11, __VA_ARGS__) X(12, __VA_ARGS__)                    \
    X(13, __VA_ARGS__) X(14, __VA_ARGS__) X(15, __VA_ARGS__) X(16, __VA_ARGS__)
/* clang-format on */
#define BODY(vectors, name, groups, family, rows, most, ragged)                                    \
    static void name##_##vectors(const wide_strip *s, const tw_stream *stream) {                   \
        if ((vectors) <= (most))                                                                   \
            groups(s, stream, (wide_shape){family, rows, vectors, ragged});                        \
    }
#define LISTED(vectors, name, most) (vectors) <= (most) ? name##_##vectors : NULL,
#define ALONG(name, groups, kind, height, most, ...)                                               \
    EACH_WIDTH(BODY, name, groups, kind, height, most, false)                                      \
    EACH_WIDTH(BODY, name##_ragged, groups, kind, height, (kind) == TW_DIRECT ? (most) : 0, true)  \
    static const tw_kernel name;                                                                   \
    static void sweep_##name(const tw_sweep *sweep) {                                              \
        static wide_body *const bodies[2][WIDE_MOST_VECTORS] = {                                   \
            {EACH_WIDTH(LISTED, name, most)},                                                      \
            {EACH_WIDTH(LISTED, name##_ragged, (kind) == TW_DIRECT ? (most) : 0)}};                \
        wide_sweep(sweep, (name).samples, bodies);                                                 \
    }                                                                                              \
    KERNEL(name, kind, height, .unit = LANES, .units = (most), .index_unit = WIDE_INDEX_UNIT,      \
           __VA_ARGS__)
#define WIDE(name, family, rows, most, least_side)                                                 \
    ALONG(name, wide_groups, family, rows, most, .sharing = WIDE_SHARES(family, rows),             \
          .side = (least_side))

/* A kernel whose vectors run down the rows. */
#define NARROW(name, call, kind, height, ...)                                                      \
    static void sweep_##name(const tw_sweep *sweep) {                                              \
        call;                                                                                      \
    }                                                                                              \
    KERNEL(name, kind, height, __VA_ARGS__)
#define NARROW_PRODUCT .index_unit = sizeof(real), .narrow = true

/* Eight sums in flight cover the latency of two FMA pipes. The fewer the rows, the fewer loads go
 * to indices and values; the narrower the strip, the more of its rows fit in L1. */
WIDE(sparse_1, TW_SPARSE, 1, 8, 0);
WIDE(sparse_2, TW_SPARSE, 2, 4, 0);
WIDE(sparse_2_wide, TW_SPARSE, 2, VECTOR_REGISTERS < 32 ? 6 : 8, 0);
WIDE(sparse_4, TW_SPARSE, 4, 2, 0);
WIDE(sparse_8, TW_SPARSE, 8, 1, 0);
WIDE(direct, TW_DIRECT, 1, VECTOR_REGISTERS / 2, 0);

/* Three quarters of the registers hold sums, which leaves a row of B and a value. */
WIDE(dense, TW_DENSE, 6, VECTOR_REGISTERS / 8, 0);
WIDE(blocks_4, TW_DENSE, 4, VECTOR_REGISTERS * 3 / 16, 4);
#if VECTOR_REGISTERS >= 32
WIDE(blocks_8, TW_DENSE, 8, 3, 8);
#endif

NARROW(tall, tall_sweep(sweep), TW_DENSE, TALL_ROWS, .unit = 1, .units = TALL_COLUMNS,
       NARROW_PRODUCT);

#if VECTOR_BYTES <= 32
/* For panels of `width` columns, which put several rows in a vector. */
#define PIECES(name, width)                                                                        \
    NARROW(name, piece_sweep(sweep, width), TW_SPARSE, PIECE_ROWS, .unit = (width), .units = 1,    \
           NARROW_PRODUCT)
PIECES(pieces_1, 1);
#if LANES > 2
PIECES(pieces_2, 2);
#endif
#if LANES > 4
PIECES(pieces_4, 4);
#endif
#endif

#ifdef VECTOR_HAS_PICK
#define WINDOW(name, vectors)                                                                      \
    NARROW(name, window_sweep(sweep, vectors), TW_WINDOW, LANES, .unit = 1, .units = 1,            \
           .window = (vectors)*LANES, NARROW_PRODUCT)
WINDOW(window_2, 2);
WINDOW(window_4, 4);
#endif

ALONG(sample_rows, sample_groups, TW_DIRECT, 1, VECTOR_REGISTERS / 2, .samples = true);
#define SAMPLE_TALL(name, vectors)                                                                 \
    NARROW(name, sample_tall(sweep, vectors), TW_DENSE, (vectors)*LANES, .unit = LANES,            \
           .units = SAMPLE_TALL_VECTORS, .index_unit = WIDE_INDEX_UNIT, .samples = true)
SAMPLE_TALL(sample_tall_1, 1);
SAMPLE_TALL(sample_tall_2, 2);

static const tw_kernel *const samplers[] = {&sample_rows, &sample_tall_1, &sample_tall_2, NULL};

static const tw_kernel *const kernels[] = {
    &sparse_1, &sparse_2, &sparse_2_wide, &sparse_4, &sparse_8, &direct, &dense, &tall, &blocks_4,
#if VECTOR_REGISTERS >= 32
    &blocks_8,
#endif
#ifdef VECTOR_HAS_PICK
    &window_2, &window_4,
#endif
#if VECTOR_BYTES <= 32
    &pieces_1,
#if LANES > 2
    &pieces_2,
#endif
#if LANES > 4
    &pieces_4,
#endif
#endif
    NULL};

const tw_kernel_set TW_SYMBOL(tw_set) = {TW_SIMD_ISA,
                                         REAL_DTYPE,
                                         kernels,
                                         samplers,
                                         pack,
                                         all_finite,
                                         store,
                                         careful_sweep,
                                         folds,
                                         &attention,
                                         &TW_SYMBOL(tw_triangle)};
