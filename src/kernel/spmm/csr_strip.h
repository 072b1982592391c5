/* What the unpacked kernels' bodies work on: some lines of A, and a strip of B's columns. */
#ifndef TW_KERNEL_SPMM_CSR_STRIP_H
#define TW_KERNEL_SPMM_CSR_STRIP_H

#include "format/arrays.h"
#include "kernel/describe.h"

enum {
    MOST_CHAINS = 4, /* rows in lockstep, where one row's FMAs would wait for one another */
    LONG_ROW = 12    /* entries; the processor overlaps shorter rows by itself */
};

typedef enum { WHOLE, PART, ONE } vector_fill;

/* Constant wherever it is passed. */
typedef struct {
    int vectors;
    vector_fill fill;
    bool dense; /* 32-bit indices, and contiguous vectors */
} csr_shape;

typedef struct {
    const char *pointers, *indices, *values, *b;
    char *to;
    int64_t pointer_step, index_step, b_row, to_row;
    int64_t lines, entries;
    int64_t last; /* the last vector's offset, or a partial one's lanes */
} csr_strip;

TW_INLINE uint32_t word_at(const char *words, int64_t step, int64_t i) {
    return (uint32_t)tw_get_index(words + i * step, TW_I32, 0);
}

TW_INLINE int64_t length_of(const csr_strip *s, int64_t line) {
    return word_at(s->pointers, s->pointer_step, line + 1) -
           word_at(s->pointers, s->pointer_step, line);
}

TW_INLINE int64_t offset_of(const csr_strip *s, csr_shape shape, int64_t entry, int64_t row) {
    return shape.dense ? word_at(s->indices, sizeof(int32_t), entry) * REAL_BYTES
                       : word_at(s->indices, s->index_step, entry) * row;
}

#endif
