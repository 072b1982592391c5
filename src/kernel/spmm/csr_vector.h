/* The unpacked kernels for one column of B. A loop over each short line would be mispredicted at
 * every end, so these pass B's elements through a buffer with one for each entry. The loop with the
 * indices then knows nothing of lines, and the loop over lines moves whole vectors. */
#ifndef TW_KERNEL_SPMM_CSR_VECTOR_H
#define TW_KERNEL_SPMM_CSR_VECTOR_H

#include "format/arrays.h"
#include "kernel/describe.h"

enum { BUFFERED = 512 };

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

TW_INLINE void fetch_each(const csr_strip *s, int64_t first, int64_t count, int64_t index_step,
                          int64_t b_row, real *buffer) {
    const char *indices = s->indices + first * index_step, *b = s->b;
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; i++) {
        TW_BY_TYPE(uint32_t, uint64_t) bits; /* integer loads have more ports */
        memcpy(&bits, b + word_at(indices, index_step, i) * b_row, sizeof bits);
        TW_SETTLE(bits);
        memcpy(&buffer[i], &bits, sizeof bits);
    }
}

/* Returns the entry at which the buffer ends. */
static __attribute__((noinline)) int64_t fetch(const csr_strip *s, int64_t first, real *buffer) {
    const int64_t count = tw_min(BUFFERED, s->entries - first);
    if (s->index_step == sizeof(int32_t) && s->b_row == REAL_BYTES)
        fetch_each(s, first, count, sizeof(int32_t), REAL_BYTES, buffer);
    else
        fetch_each(s, first, count, s->index_step, s->b_row, buffer);
    return first + count;
}

/* Each lane sums every LANES-th term of a row, and a transposition adds up LANES rows at once. */
static void gather_in_lanes(const csr_strip *given) {
    const csr_strip s = *given;
    _Alignas(VECTOR_BYTES) real buffer[BUFFERED];
    vec sums[LANES] = {0};
    const char *rows[LANES];
    TW_UNROLLED_FOR (r, LANES)
        rows[r] = (const char *)&sums[r];
    for (int64_t line = 0, entry = 0, first = 0, fetched = 0; line < s.lines; line += LANES) {
        const int64_t height = tw_min(LANES, s.lines - line);
        for (int64_t r = 0; r < height; r++) {
            const int64_t end = entry + length_of(&s, line + r);
            vec sum = vec_zero();
            for (; end - entry > LANES; entry += LANES) {
                if (entry + LANES > fetched)
                    fetched = fetch(given, first = entry, buffer);
                sum = vec_fma(vec_load(s.values + entry * REAL_BYTES),
                              vec_load(&buffer[entry - first]), sum);
            }
            if (end > fetched)
                fetched = fetch(given, first = entry, buffer);
            sums[r] = vec_fma(vec_load_part(s.values + entry * REAL_BYTES, (int)(end - entry)),
                              vec_load_part(&buffer[entry - first], (int)(end - entry)), sum);
            entry = end;
        }
        vec lanes[2 * LANES]; /* and the tree of their sums */
        vec_load_transposed(rows, 0, lanes);
        TW_UNROLLED_FOR (i, LANES - 1)
            lanes[LANES + i] = lanes[2 * i] + lanes[2 * i + 1];
        vec_store_strided(s.to + line * s.to_row, s.to_row, height, lanes[2 * LANES - 2]);
    }
}

/* Rounds as a lane of vec_fma does. */
TW_INLINE real real_fma(real a, real b, real c) {
    return TW_SIMD_ISA != TW_ISA_portable ? TW_BY_TYPE(__builtin_fmaf, __builtin_fma)(a, b, c)
                                          : a * b + c;
}

TW_INLINE void add_each(const csr_strip *s, int64_t first, int64_t count, int64_t index_step,
                        int64_t to_row, const real *buffer) {
    const char *indices = s->indices + first * index_step, *values = s->values + first * REAL_BYTES;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        char *to = s->to + word_at(indices, index_step, i) * to_row;
        const real sum = real_fma(real_load(values + i * REAL_BYTES), buffer[i], real_load(to));
        memcpy(to, &sum, sizeof sum);
    }
}

/* A line's store may run into the next lines' places, which are written after it. */
static void scatter_through_buffer(const csr_strip *given) {
    const csr_strip s = *given;
    _Alignas(VECTOR_BYTES) real buffer[BUFFERED + LANES];
    for (int64_t first = 0, line = 0, begin = 0; first < s.entries; first += BUFFERED) {
        const int64_t count = tw_min(BUFFERED, s.entries - first);
        for (int64_t at = 0;; line++) {
            const int64_t end = begin + length_of(&s, line) - first;
            const vec x = vec_splat(real_load(s.b + line * s.b_row));
            do
                vec_store(&buffer[at], x);
            while ((at += LANES) < tw_min(end, count));
            if (end >= count)
                break;
            at = end;
            begin = first + end;
        }
        if (s.index_step == sizeof(int32_t) && s.to_row == REAL_BYTES)
            add_each(&s, first, count, sizeof(int32_t), REAL_BYTES, buffer);
        else
            add_each(&s, first, count, s.index_step, s.to_row, buffer);
    }
}

#endif
