/* What the SpMM and SDDMM microkernels share: their descriptor, and the packed form of A.
 *
 * One call is a *sweep*: a block of A's rows, within one band of its columns, against a panel of B.
 * A comes as a *stream* of *groups*. A group is `rows` rows (BLIS's mr) whose accumulators stay in
 * registers. Each of its *steps* has a value per row, and indices into B whose encoding belongs to
 * the packed format. Rows without an entry at a step are padded with zeros. */
#ifndef TW_KERNEL_STREAM_H
#define TW_KERNEL_STREAM_H

#include "simd/isa.h"

/* The packed formats, each defined in sparse/formats/NAME.c. */
#define TW_EACH_FORMAT(X)                                                                          \
    X(sparse) X(paired) X(dense) X(direct) X(window) X(diagonal) X(sliced) X(gathered)

#define TW_NAME_FORMAT(name) TW_FORMAT_##name,
typedef enum { TW_EACH_FORMAT(TW_NAME_FORMAT) } tw_format_id;

enum {
    TW_NO_ROW = UINT16_MAX, /* marks the unused rows of a sweep's last group */
    TW_MOST_GROUP_ROWS = 48,
    TW_STEPS_AHEAD = 16, /* the prefetch distance in B: that many valid steps follow a stream */
};

typedef struct {
    int64_t groups;
    const uint32_t *steps;  /* per group */
    const uint16_t *rows;   /* per group: its row numbers within the block */
    const uint16_t *shared; /* per group, in the paired format: its shared steps */
    const void *indices, *values;
} tw_stream;

/* A step of the diagonal format: where bit r of `rows` is set, row r meets row `first` + r of B. */
typedef struct {
    int32_t first;
    uint32_t rows;
} tw_diagonal_step;

/* A band of a panel of B, packed or in place, cut into *strips* of one register tile's width. */
typedef struct {
    const char *data;
    int64_t columns, strip;
    int64_t row_stride, strip_stride;
    int64_t column_stride; /* microkernels need contiguous rows; the reference path does not */
} tw_b_panel;

typedef struct tw_kernel_set tw_kernel_set;
typedef struct tw_int8_set tw_int8_set;
typedef struct tw_rescale tw_rescale;
typedef struct tw_spmm_args tw_spmm_args;
typedef struct tw_sddmm_args tw_sddmm_args;

typedef struct {
    const tw_kernel_set *set;
    const tw_int8_set *int8; /* NULL in a kernel for floats */
    tw_features features;    /* that it needs */
    struct {
        tw_dtype a, b, accumulator, c;
    } types;
    tw_format_id format;
    const char *family;    /* the first word of its name */
    int rows, unit, units; /* the register tile: rows x (unit * units) columns */
    int run;   /* neighbouring columns of A that share an index, and count as one entry */
    int terms; /* the entries of each row in a step */
    int index_bytes, index_unit; /* a step's indices take so many; an index counts so many of B */
    bool narrow;                 /* its vectors run down the rows, not along the strip */
    bool whole;                  /* it is only for slices that take all of one strip */
    int window;                  /* window format: the rows of B that one step can reach */
    int side;                    /* the least block height on which it is worth trying */
    void (*spmm)(const tw_spmm_args *args); /* a kernel has one of these two */
    void (*sddmm)(const tw_sddmm_args *args);
} tw_kernel;

#endif
