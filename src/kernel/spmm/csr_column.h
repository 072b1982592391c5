/* The unpacked kernels for one column of B: SpMV on CSR, CSC and COO. */
#ifndef TW_KERNEL_SPMM_CSR_COLUMN_H
#define TW_KERNEL_SPMM_CSR_COLUMN_H

#include "kernel/spmm/csr_strip.h"
#include "simd/pieces.h"

/* One column of B leaves these kernels bound by loads, so two 32-bit indices come in one. */
TW_INLINE void two_offsets(const csr_strip *s, bool dense, int64_t entry, int64_t row,
                           int64_t offsets[2]) {
    uint64_t two = 0;
    if (dense)
        memcpy(&two, s->indices + entry * (int64_t)sizeof(int32_t), sizeof two);
    TW_UNROLLED_FOR (i, 2) {
        const uint64_t word =
            i == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) ? (uint32_t)two : two >> 32;
        offsets[i] = dense ? (int64_t)word * REAL_BYTES
                           : word_at(s->indices, s->index_step, entry + i) * row;
    }
}

/* A quad may be wider than the registers, but no call that returns one leaves this file. */
#pragma GCC diagnostic ignored "-Wpsabi"
typedef real quad __attribute__((vector_size(4 * sizeof(real))));

TW_INLINE quad four_values(const csr_strip *s, int64_t entry) {
    quad values;
    memcpy(&values, s->values + entry * REAL_BYTES, sizeof values);
    return values;
}

TW_INLINE quad four_of_b(const csr_strip *s, bool dense, int64_t entry) {
    typedef real unaligned __attribute__((aligned(1), may_alias));
    int64_t at[4];
    two_offsets(s, dense, entry, s->b_row, at);
    two_offsets(s, dense, entry + 2, s->b_row, at + 2);
    return (quad){*(const unaligned *)(s->b + at[0]), *(const unaligned *)(s->b + at[1]),
                  *(const unaligned *)(s->b + at[2]), *(const unaligned *)(s->b + at[3])};
}

TW_INLINE quad four_terms(const csr_strip *s, bool dense, int64_t entry) {
    return four_values(s, entry) * four_of_b(s, dense, entry);
}

TW_INLINE void add_four(const csr_strip *s, bool dense, int64_t entry, quad *sums) {
    const quad values = four_values(s, entry), of_b = four_of_b(s, dense, entry), so_far = *sums;
    *sums =
        (quad){real_fma(values[0], of_b[0], so_far[0]), real_fma(values[1], of_b[1], so_far[1]),
               real_fma(values[2], of_b[2], so_far[2]), real_fma(values[3], of_b[3], so_far[3])};
}

TW_INLINE real add_lanes(const quad *sums) {
    const quad x = *sums + (quad){(*sums)[2], (*sums)[3], (*sums)[2], (*sums)[3]};
    return x[0] + x[1];
}

TW_INLINE real add_entries(const csr_strip *s, bool dense, int64_t entry, int count, real sum) {
    int64_t at[2] = {offset_of(s, (csr_shape){.dense = dense}, entry, s->b_row)};
    if (count == 2)
        two_offsets(s, dense, entry, s->b_row, at);
    TW_UNROLLED_FOR (i, count)
        sum =
            real_fma(real_load(s->values + (entry + i) * REAL_BYTES), real_load(s->b + at[i]), sum);
    return sum;
}

/* As gather_rows, for one column. */
TW_INLINE int64_t gather_in_order(const csr_strip *s, bool dense, int64_t line, int64_t entry) {
    real sums[MOST_CHAINS] = {0};
    int64_t begins[MOST_CHAINS + 1] = {entry}, common = INT64_MAX, done = 0;
    TW_UNROLLED_FOR (r, MOST_CHAINS) {
        begins[r + 1] = begins[r] + length_of(s, line + r);
        common = tw_min(common, begins[r + 1] - begins[r]);
    }
    for (; done + 2 <= common; done += 2) {
        TW_UNROLLED_FOR (r, MOST_CHAINS)
            sums[r] = add_entries(s, dense, begins[r] + done, 2, sums[r]);
    }
    TW_UNROLLED_FOR (r, MOST_CHAINS) {
        for (int64_t i = begins[r] + done; i < begins[r + 1]; i++)
            sums[r] = add_entries(s, dense, i, 1, sums[r]);
        memcpy(s->to + (line + r) * s->to_row, &(real){sums[r]}, sizeof(real));
    }
    return begins[MOST_CHAINS];
}

/* The fewest instructions, with a branch for each bit of a short row's length. */
TW_INLINE real sum_by_halves(const csr_strip *s, bool dense, int64_t entry, int64_t end) {
    real sum = 0;
    if (entry + 4 <= end) {
        quad even = four_terms(s, dense, entry);
        if ((entry += 4) + 8 <= end) {
            quad odd = {0};
            do {
                add_four(s, dense, entry, &odd);
                add_four(s, dense, entry + 4, &even);
            } while ((entry += 8) + 8 <= end);
            even += odd;
        }
        if (entry + 4 <= end) {
            add_four(s, dense, entry, &even);
            entry += 4;
        }
        sum = add_lanes(&even);
    }
    if (entry + 2 <= end) {
        sum = add_entries(s, dense, entry, 2, sum);
        entry += 2;
    }
    return entry < end ? add_entries(s, dense, entry, 1, sum) : sum;
}

TW_INLINE void gather_one_column(csr_strip s, bool dense, bool any_order) {
    int64_t line = 0, entry = 0;
    s.to_row = dense ? REAL_BYTES : s.to_row;
    if (!any_order && s.entries >= LONG_ROW * s.lines)
        for (; line + MOST_CHAINS <= s.lines; line += MOST_CHAINS)
            entry = gather_in_order(&s, dense, line, entry);
    const uint32_t first = word_at(s.pointers, s.pointer_step, 0);
    for (uint32_t before = first + (uint32_t)entry; line < s.lines; line++) {
        const uint32_t after = word_at(s.pointers, s.pointer_step, line + 1);
        const int64_t end = entry + (after - before);
        real sum = 0;
        if (any_order)
            sum = sum_by_halves(&s, dense, entry, end);
        else
            for (; entry < end; entry++)
                sum = add_entries(&s, dense, entry, 1, sum);
        memcpy(s.to + line * s.to_row, &sum, sizeof sum);
        entry = end;
        before = after;
    }
}

TW_INLINE void add_term(const csr_strip *s, int64_t entry, real of_b, int64_t at) {
    const real sum =
        real_fma(real_load(s->values + entry * REAL_BYTES), of_b, real_load(s->to + at));
    memcpy(s->to + at, &sum, sizeof sum);
}

/* Adds `count` entries from `first` on, of which the i-th multiplies of_b[i * step]. */
TW_INLINE void add_terms(const csr_strip *s, bool dense, int64_t first, int64_t count,
                         const real *of_b, int64_t step) {
    int64_t entry = first, at[2];
    for (; entry + 2 <= first + count; entry += 2, of_b += 2 * step) {
        two_offsets(s, dense, entry, s->to_row, at);
        add_term(s, entry, of_b[0], at[0]);
        add_term(s, entry + 1, of_b[step], at[1]);
    }
    if (entry < first + count)
        add_term(s, entry, *of_b, offset_of(s, (csr_shape){.dense = dense}, entry, s->to_row));
}

TW_INLINE void scatter_line(const csr_strip *s, bool dense, int64_t line, int64_t entry,
                            int64_t count) {
    add_terms(s, dense, entry, count, &(real){real_load(s->b + line * s->b_row)}, 0);
}

TW_INLINE void scatter_one_column(const csr_strip s, bool dense, bool triples) {
    for (int64_t entry = 0; triples && entry < s.lines; entry++)
        add_term(&s, entry, real_load(s.b + word_at(s.pointers, s.pointer_step, entry) * s.b_row),
                 offset_of(&s, (csr_shape){.dense = dense}, entry, s.to_row));
    for (int64_t line = 0, entry = 0, count; !triples && line < s.lines; line++, entry += count)
        scatter_line(&s, dense, line, entry, count = length_of(&s, line));
}

/* ---- Irregular lines --------------------------------------------------------------------------
 *
 * Where each line's end is a mispredicted branch, one loop takes a batch of entries, whatever their
 * lines. Another goes through the lines, and moves a whole RUN of a buffer for each, be it shorter.
 */
enum { RUN = 16, BATCH = 512 };

/* A line's copies of its element of B overwrite the spare ones of the line before. */
TW_INLINE void scatter_irregular(const csr_strip s, bool dense) {
    real of_b[BATCH + RUN];
    for (int64_t line = 0, entry = 0; line < s.lines;) {
        int64_t count = 0, length = 0;
        for (; line < s.lines && count + (length = length_of(&s, line)) <= BATCH; line++) {
            const vec x = vec_splat(real_load(s.b + line * s.b_row));
            for (int64_t i = 0; i == 0 || i < length; i += RUN)
                TW_UNROLLED_FOR (v, RUN / LANES)
                    vec_store(of_b + count + i + (int64_t)v * LANES, x);
            count += length;
        }
        add_terms(&s, dense, entry, count, of_b, 1);
        entry += count;
        if (length > BATCH) {
            scatter_line(&s, dense, line++, entry, length);
            entry += length;
        }
    }
}

/* It reads up to RUN elements past the terms. */
TW_INLINE real sum_of_runs(const real *terms, int64_t count) {
    static const TW_BY_TYPE(int32_t, int64_t)
        masks[2 * RUN] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    vec sums = vec_zero();
    for (; count > RUN; count -= RUN, terms += RUN)
        TW_UNROLLED_FOR (v, RUN / LANES)
            sums += vec_load(terms + (int64_t)v * LANES);
    TW_UNROLLED_FOR (v, RUN / LANES)
        sums += (vec)((vec_bits)vec_load(terms + (int64_t)v * LANES) &
                      (vec_bits)vec_load(masks + RUN - count + (int64_t)v * LANES));
    const piece x = vec_add_pieces(sums);
    return TW_BY_TYPE((x[0] + x[2]) + (x[1] + x[3]), x[0] + x[1]);
}

/* A row that passes its batch's end begins the next, so its bits do not depend on its neighbours.
 */
TW_INLINE void gather_irregular(const csr_strip s, bool dense) {
    real terms[BATCH + RUN] = {0};
    for (int64_t line = 0, entry = 0, first = 0, end = 0; line < s.lines; line++) {
        const int64_t length = length_of(&s, line);
        if (entry + length > end && length <= BATCH) {
            int64_t i = first = entry;
            for (end = tw_min(first + BATCH, s.entries); i + 4 <= end; i += 4) {
                const quad four = four_terms(&s, dense, i);
                memcpy(terms + (i - first), &four, sizeof four);
            }
            for (; i < end; i++)
                terms[i - first] = add_entries(&s, dense, i, 1, 0);
        }
        const real sum = length > BATCH ? sum_by_halves(&s, dense, entry, entry + length)
                                        : sum_of_runs(terms + (entry - first), length);
        memcpy(s.to + line * s.to_row, &sum, sizeof sum);
        entry += length;
    }
}

#endif
