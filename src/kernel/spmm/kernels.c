/* The SpMM microkernels of one instruction set and type: their descriptors and their list. */
#include "kernel/spmm/diagonal.h"
#include "kernel/spmm/narrow.h"
#include "kernel/spmm/sliced.h"
#include "kernel/spmm/wide.h"
#include "kernel/spmm/window.h"

/* A kernel whose vectors lie along the panel, with `rows` x `most` accumulators. NARROWED runs on
 * the bodies of a wider one. */
#define NARROWED(name, wider, format, word, rows, most, ...)                                       \
    KERNEL(name, format, rows, .family = (word), .unit = LANES, .units = (most),                   \
           .index_bytes = WIDE_INDEX_BYTES(TW_FORMAT_##format, rows),                              \
           .index_unit = WIDE_INDEX_UNIT, .spmm = sweep_##wider, __VA_ARGS__)
#define WIDE(name, format, word, rows, most, ...)                                                  \
    WIDE_SWEEP(name, format, rows, most)                                                           \
    NARROWED(name, name, format, word, rows, most, __VA_ARGS__)

/* Eight accumulators cover the latency of two FMA pipes. The wider the strip, the fewer loads go to
 * values, and the narrower, the more of its rows fit in L1. The more rows, the fewer loads go to
 * indices. A stream of the sparse format is a paired one without shared steps. */
WIDE(sparse_1, sparse, "sparse", 1, 8);
WIDE(sparse_2_wide, paired, "sparse", 2, VECTOR_REGISTERS < 32 ? 6 : 8);
NARROWED(sparse_2, sparse_2_wide, paired, "sparse", 2, 4);
#if VECTOR_REGISTERS >= 32
WIDE(paired_4, paired, "paired", 4, 4);
NARROWED(sparse_4_wide, paired_4, sparse, "sparse", 4, 4);
NARROWED(sparse_4, paired_4, sparse, "sparse", 4, 2);
#else
WIDE(sparse_4, sparse, "sparse", 4, 2);
/* It saves a second strip, but has no register left for sharing loads, and splits cache lines. */
WIDE_SWEEP(sparse_2_full, sparse, 2, 7)
NARROWED(sparse_2_full, sparse_2_full, sparse, "sparse", 2, 7, .whole = true);
#endif
WIDE(sparse_8, sparse, "sparse", 8, 1);
WIDE(direct_1, direct, "direct", 1, VECTOR_REGISTERS / 2);

/* Three quarters of the registers accumulate, which leaves a row of B and a value. */
WIDE(dense_6, dense, "dense", 6, VECTOR_REGISTERS / 8);
WIDE(blocks_4, dense, "dense", 4, VECTOR_REGISTERS * 3 / 16, .side = 4);
#if VECTOR_REGISTERS >= 32
WIDE(blocks_8, dense, "dense", 8, 3, .side = 8);
#endif

/* A kernel whose vectors run down the rows. */
#define NARROW(name, call, format, rows, ...)                                                      \
    static void sweep_##name(const tw_spmm_args *args) {                                           \
        call;                                                                                      \
    }                                                                                              \
    KERNEL(name, format, rows, .index_unit = sizeof(real), .narrow = true, .spmm = sweep_##name,   \
           __VA_ARGS__)

NARROW(tall, tall_sweep(args), dense, TALL_ROWS, .family = "dense-narrow", .unit = 1,
       .units = TALL_COLUMNS, .index_bytes = 2);

NARROW(diagonal, diagonal_sweep(args), diagonal, DIAGONAL_ROWS, .family = "diagonal", .unit = 1,
       .units = 1, .index_bytes = sizeof(tw_diagonal_step));

#if VECTOR_BYTES <= 32
NARROW(sliced, sliced_sweep(args, false), sliced, SLICE_ROWS, .family = "sliced", .unit = 1,
       .units = 1, .index_bytes = SLICE_ROWS * sizeof(uint16_t), .window = 1 << 16);
NARROW(sliced_far, sliced_sweep(args, true), sliced, SLICE_ROWS, .family = "sliced-far", .unit = 1,
       .units = 1, .index_bytes = SLICE_ROWS * sizeof(uint32_t));

/* For panels of `width` columns, which put several rows in a vector. */
#define PIECES(name, width)                                                                        \
    NARROW(name, piece_sweep(args, width), sparse, NARROW_ROWS, .family = "sparse-narrow",         \
           .unit = (width), .units = 1, .index_bytes = 2 * NARROW_ROWS)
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
    NARROW(name, window_sweep(args, vectors), window, WINDOW_ROWS, .family = "window", .unit = 1,  \
           .units = 1, .index_bytes = WINDOW_INDEX_BYTES, .window = (vectors)*LANES)
WINDOW(window_2, 2);
WINDOW(window_4, 4);
#endif

const tw_kernel *const TW_SYMBOL(tw_spmm)[] = {&sparse_1,      &sparse_2,
                                               &sparse_2_wide, &sparse_4,
                                               &sparse_8,      &direct_1,
                                               &dense_6,       &tall,
                                               &blocks_4,
#if VECTOR_REGISTERS >= 32
                                               &blocks_8,      &sparse_4_wide,
                                               &paired_4,
#else
                                               &sparse_2_full,
#endif
#ifdef VECTOR_HAS_PICK
                                               &window_2,      &window_4,
#endif
#if VECTOR_BYTES <= 32
                                               &pieces_1,      &sliced,
                                               &sliced_far,
#if LANES > 2
                                               &pieces_2,
#endif
#if LANES > 4
                                               &pieces_4,
#endif
#endif
                                               &diagonal,      NULL};

void TW_SYMBOL(tw_axpy)(const tw_b_panel *b, const char *row, const void *value, char *to) {
    const vec scale = vec_splat(real_load(value));
    for (int64_t begin = 0; begin < b->columns; begin += b->strip, row += b->strip_stride) {
        const int64_t width = tw_min(b->strip, b->columns - begin);
        for (int64_t j = 0; j < width; j += LANES) {
            char *at = to + (begin + j) * REAL_BYTES;
            const vec x = vec_load_strided(row + j * b->column_stride, b->column_stride, width - j);
            vec_store_up_to(at, width - j, vec_fma(scale, x, vec_load_up_to(at, width - j)));
        }
    }
}
