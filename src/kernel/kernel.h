/* The kernel table, and the contract between kernels and their callers.
 *
 * A kernel does not validate, allocate or start threads. It touches no byte outside the operands
 * described to it. Strides count bytes, and nothing of the caller's needs alignment.
 *
 * A product kernel makes one *sweep*: some rows of A, within one band of its columns, times a panel
 * of B. The sweep's entries come as a stream of *groups* of `rows` rows, whose sums stay in
 * registers for the group's *steps*. A step holds a value for each row, and the indices that say
 * which rows of B the values meet:
 *
 *   family   indices a step            row of B at
 *   sparse   one a row, 16 bits        b + index * index_unit; B is packed
 *   dense    one for all, 16 bits      likewise
 *   direct   one a row, 32 bits        b + index * b_row; B is packed, or read where it lies
 *   window   a byte a row, then the    b + (start + byte) * index_unit; B is packed in strips of
 *            window's start, 16 bits   one column
 *
 * A `sharing` kernel is a sparse one for pairs of rows. A pair's first steps are *shared*: both
 * rows have the same index there, and one load of B serves both.
 *
 * Rows with no entry for a step are padded with the value -0.0, which no entry has (a stored zero
 * is +0.0). Sparse padding points at a row of zeros. Dense and window padding meets real data, so a
 * band with Inf or NaN in it goes to the `careful` kernel, which skips padding. Direct streams have
 * none.
 *
 * The panel is cut into *strips* of at most `unit * units` columns, as many as registers hold.
 *
 * A kernel that `samples` reads the same stream without its values. For each place where a value
 * would be, it writes the dot product of that row of X with that row of B, over the panel.
 */
#ifndef TW_KERNEL_KERNEL_H
#define TW_KERNEL_KERNEL_H

#include "kernel/attend.h"
#include "kernel/fold.h"
#include "kernel/triangle.h"

/* In a stream: the unused rows of a sweep's last group. */
enum { TW_NO_ROW = UINT16_MAX };

/* Scratch has this many spare bytes after each packed strip and after the sums, so that whole
 * vectors may be moved where rows are narrower than a vector. */
enum { TW_SLACK = 64 };

/* The widest window: that many bytes of zeros follow a packed strip of one column. A window kernel
 * takes several such strips at once. */
enum { TW_WINDOW_BYTES = 256, TW_WINDOW_COLUMNS = 4 };

/* How many steps ahead a direct kernel prefetches B. That many valid indices follow a stream. */
enum { TW_STEPS_AHEAD = 8 };

typedef struct {
    int64_t groups;
    const uint32_t *steps; /* for each group */
    const uint16_t *rows;  /* for each group, the rows that it adds to */
    const uint16_t
        *shared; /* for each group, its shared steps; NULL unless the kernel is sharing */
    const void *indices, *values;
} tw_stream;

/* c = clamp(alpha * sum + bias + beta * c). With beta = 0, c is not read. */
typedef struct {
    double alpha, beta, min, max;
    const char *bias; /* of row 0, or NULL */
    int64_t bias_stride;
} tw_finish;

/* The same, for the rows from `row` on. */
static inline tw_finish tw_finish_from(const tw_finish *finish, int64_t row) {
    tw_finish later = *finish;
    if (later.bias)
        later.bias += row * later.bias_stride;
    return later;
}

typedef struct {
    tw_stream stream;
    int64_t columns, strip;
    const char *b;
    int64_t b_row, b_strip; /* from one row to the next, and one strip to the next */
    int64_t b_column;       /* only the careful kernel looks; the others need contiguous rows */
    const char *from;       /* earlier sums to go on from, in whole units; NULL: zeros */
    char *to;               /* contiguous rows; may be `from` */
    int64_t from_row, to_row;
    /* NULL, or where the stream's rows lie in `to`, and in the bias; `narrow` kernels do not take
     * it. For a kernel that samples, `from` is X and this maps its rows; `to` takes the results,
     * and up to eight steps of rubbish after them. */
    const int64_t *row_map;
    /* NULL: sums are stored as they are, in whole units. Otherwise they are finished, and exactly
     * `columns` are stored; `narrow` kernels do not take it. */
    const tw_finish *finish;
    bool prefetch; /* `to`, and B where it is not packed, are far from the core */
} tw_sweep;

/* Copies `count` rows of B into strips. Row i of strip s is at to + s * to_strip, plus i whole
 * rows of `strip` elements. A row of zeros follows the last. Spare columns are left finite if B's
 * are. */
typedef struct {
    const char *b;
    tw_dtype dtype; /* B's */
    int64_t b_row, b_column, b_rows;
    const int32_t *rows; /* ascending */
    int64_t count, columns, strip;
    char *to;
    int64_t to_strip;
} tw_packing;

/* Finishes a block of sums into C. */
typedef struct {
    const char *sums;
    int64_t sums_row, rows, columns;
    char *c;
    tw_dtype dtype; /* of C and the bias */
    int64_t c_row, c_column;
    const tw_finish *finish; /* NULL: a plain copy */
} tw_storing;

typedef enum { TW_SPARSE, TW_DENSE, TW_DIRECT, TW_WINDOW, TW_FAMILY_COUNT } tw_family;

typedef struct tw_kernel tw_kernel;

/* What the kernels of one instruction set and type share. */
typedef struct {
    tw_isa isa;
    tw_dtype dtype;
    const tw_kernel *const *kernels, *const *samplers; /* each ends with NULL */
    void (*pack)(const tw_packing *packing);
    bool (*all_finite)(const void *packed, int64_t count);
    void (*store)(const tw_storing *storing);
    /* Any kernel's sweep, slowly: any strides of B, no `finish`. */
    void (*careful)(const tw_kernel *kernel, const tw_sweep *sweep);
    const tw_fold_kernel *const *folds; /* ends with NULL */
    const tw_attention_kernel *attention;
    const tw_triangle_kernel *triangle;
} tw_kernel_set;

struct tw_kernel {
    const tw_kernel_set *set;
    tw_family family;
    int rows;
    int unit, units;
    int index_unit;
    bool narrow; /* its vectors run down the rows, not along the strip */
    bool sharing, samples;
    int window; /* the rows of B that one step of a window kernel can reach */
    int side;   /* not 0: it is worth trying only on blocks of at least this height */
    void (*sweep)(const tw_sweep *sweep);
};

/* Walks the table: the i-th kernel that a processor with `isa` should consider, or NULL. */
const tw_kernel *tw_kernel_at(tw_isa isa, tw_dtype dtype, bool samples, int i);

const tw_kernel_set *tw_find_kernel_set(tw_isa isa, tw_dtype dtype);

static inline int tw_real_bytes(const tw_kernel_set *set) {
    return set->dtype == TW_F32 ? 4 : 8;
}

static inline int tw_lanes_of(const tw_kernel_set *set) {
    return tw_isa_vector_bytes(set->isa) / tw_real_bytes(set);
}

/* Family, rows x columns, instruction set: "sparse-2x32-avx2", "dense-narrow-24x4-avx2". */
typedef struct {
    char text[40];
} tw_kernel_name;
tw_kernel_name tw_name_kernel(const tw_kernel *kernel);

static inline bool tw_padding_meets_data(const tw_kernel *kernel) {
    return kernel->family == TW_DENSE || kernel->family == TW_WINDOW;
}

/* What a stream takes for each step's indices, for the whole step, and for each group besides. */
static inline int64_t tw_index_bytes(const tw_kernel *kernel) {
    return kernel->family == TW_DENSE    ? 2
           : kernel->family == TW_WINDOW ? kernel->rows + 2
           : kernel->family == TW_DIRECT ? 4 * kernel->rows
                                         : 2 * kernel->rows;
}

static inline int64_t tw_step_bytes(const tw_kernel *kernel) {
    return kernel->rows * tw_real_bytes(kernel->set) + tw_index_bytes(kernel);
}

static inline int64_t tw_group_bytes(const tw_kernel *kernel) {
    return 4 + 2 * (kernel->rows + kernel->sharing);
}

/* The index that row r of a group has at one of a stream's steps. */
static inline int64_t tw_index_at(const tw_kernel *kernel, const tw_stream *stream, int64_t step,
                                  int64_t r) {
    const void *at = (const char *)stream->indices + step * tw_index_bytes(kernel);
    switch (kernel->family) {
    case TW_DIRECT: return ((const uint32_t *)at)[r];
    case TW_WINDOW: return ((const uint16_t *)at)[kernel->rows / 2] + ((const uint8_t *)at)[r];
    default: return ((const uint16_t *)at)[kernel->family == TW_DENSE ? 0 : r];
    }
}

#endif
