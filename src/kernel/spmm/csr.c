/* The unpacked SpMM kernels. One body serves both index types, since a checked index is its low
 * word. A strip that is not whole vectors has its last vector overlap the one before, so only
 * strips narrower than a vector need masks. */
#include "kernel/spmm/csr.h"

#include "kernel/spmm/csr_column.h"

enum { STRIP_VECTORS = 8 };

TW_INLINE vec load(const csr_strip *s, csr_shape shape, const char *row, int v) {
    return shape.fill == PART                ? vec_load_part(row, (int)s->last)
           : v > 0 && v == shape.vectors - 1 ? vec_load(row + s->last)
                                             : vec_load(row + v * VECTOR_BYTES);
}

TW_INLINE void store(const csr_strip *s, csr_shape shape, char *row, const vec *x) {
    TW_UNROLLED_FOR (v, shape.vectors) {
        if (shape.fill == PART)
            vec_store_part(row, (int)s->last, x[v]);
        else
            vec_store(row + (v > 0 && v == shape.vectors - 1 ? s->last : v * VECTOR_BYTES), x[v]);
    }
}

TW_INLINE void gather_entry(const csr_strip *s, csr_shape shape, int64_t entry, vec *sums) {
    const vec value = vec_splat(real_load(s->values + entry * REAL_BYTES));
    const char *row = s->b + offset_of(s, shape, entry, s->b_row);
    if (shape.vectors > 1)
        TW_SETTLE(row);
    if (is_worth_peeking(shape.vectors) && entry + TW_STEPS_AHEAD < s->entries)
        peek_row(s->b + offset_of(s, shape, entry + TW_STEPS_AHEAD, s->b_row), shape.vectors);
    TW_UNROLLED_FOR (v, shape.vectors)
        sums[v] = vec_fma(value, load(s, shape, row, v), sums[v]);
}

/* Takes `rows` rows in lockstep as far as the shortest goes. Returns the entry after them. */
TW_INLINE int64_t gather_rows(const csr_strip *s, csr_shape shape, int rows, int64_t line,
                              int64_t entry) {
    vec sums[MOST_CHAINS][STRIP_VECTORS];
    int64_t begins[MOST_CHAINS + 1] = {entry}, common = rows > 1 ? INT64_MAX : 0;
    TW_UNROLLED_FOR (r, rows) {
        begins[r + 1] = begins[r] + length_of(s, line + r);
        common = tw_min(common, begins[r + 1] - begins[r]);
        TW_UNROLLED_FOR (v, shape.vectors)
            sums[r][v] = vec_zero();
    }
    for (int64_t i = 0; rows > 1 && TW_HOT(i < common); i++) {
        TW_UNROLLED_FOR (r, rows)
            gather_entry(s, shape, begins[r] + i, sums[r]);
    }
    TW_UNROLLED_FOR (r, rows) {
        for (int64_t i = begins[r] + (rows > 1 ? common : 0); i < begins[r + 1]; i++)
            gather_entry(s, shape, i, sums[r]);
        store(s, shape, s->to + (line + r) * s->to_row, sums[r]);
    }
    return begins[rows];
}

TW_INLINE void gather(const csr_strip s, csr_shape shape, int64_t lines) {
    const int rows = shape.vectors <= 2 ? MOST_CHAINS : shape.vectors <= 3 ? 2 : 1;
    int64_t line = 0, entry = 0;
    for (; rows > 1 && s.entries >= LONG_ROW * lines && line + rows <= lines; line += rows)
        entry = gather_rows(&s, shape, rows, line, entry);
    for (; line < lines; line++)
        entry = gather_rows(&s, shape, 1, line, entry);
}

/* Adds to a constant number of lanes, by a load and a store for each of its bits. A load that
 * overlaps a recent masked store waits until that has reached the cache. */
TW_INLINE void add_to_part(char *to, int lanes, vec value, vec of_b) {
    TW_UNROLLED_FOR (bit, __builtin_ctz(LANES)) {
        const int count = lanes & 1 << bit, first = lanes & -(2 << bit);
        real sums[LANES / 2];
        TW_UNROLLED_FOR (l, count)
            sums[l] = real_fma(value[0], of_b[first + l], real_load(to + (first + l) * REAL_BYTES));
        memcpy(to + first * REAL_BYTES, sums, (size_t)count * sizeof(real));
    }
}

TW_INLINE void scatter_entry(const csr_strip *s, csr_shape shape, int64_t entry, const vec *of_b) {
    const vec value = vec_splat(real_load(s->values + entry * REAL_BYTES));
    char *row = s->to + offset_of(s, shape, entry, s->to_row);
    if (shape.fill == PART) {
        add_to_part(row, (int)s->last, value, of_b[0]);
        return;
    }
    vec sums[STRIP_VECTORS];
    TW_UNROLLED_FOR (v, shape.vectors)
        sums[v] = vec_fma(value, of_b[v], load(s, shape, row, v));
    store(s, shape, row, sums);
}

TW_INLINE void scatter(const csr_strip s, csr_shape shape, int64_t lines, bool triples) {
    vec of_b[STRIP_VECTORS];
    for (int64_t entry = 0; triples && entry < lines; entry++) {
        const char *row = s.b + word_at(s.pointers, s.pointer_step, entry) * s.b_row;
        TW_UNROLLED_FOR (v, shape.vectors)
            of_b[v] = load(&s, shape, row, v);
        scatter_entry(&s, shape, entry, of_b);
    }
    for (int64_t line = 0, entry = 0; !triples && line < lines; line++) {
        TW_UNROLLED_FOR (v, shape.vectors)
            of_b[v] = load(&s, shape, s.b + line * s.b_row, v);
        for (const int64_t end = entry + length_of(&s, line); entry < end; entry++)
            scatter_entry(&s, shape, entry, of_b);
    }
}

/* Each width gets loops of its own. */
TW_INLINE void scatter_narrow(csr_strip s, csr_shape shape, bool triples) {
    const int64_t width = s.last;
    TW_UNROLLED_FOR (lanes, LANES) {
        s.last = lanes;
        if (lanes > 1 && lanes == width)
            scatter(s, shape, s.lines, triples);
    }
}

typedef void csr_body(const csr_strip *s, const tw_csr_args *args);

#define EACH_SHAPE(X)                                                                              \
    X(dense, 1, ONE, true)                                                                         \
    X(one, 1, ONE, false)                                                                          \
    X(part, 1, PART, false)                                                                        \
    X(1, 1, WHOLE, false)                                                                          \
    X(2, 2, WHOLE, false)                                                                          \
    X(3, 3, WHOLE, false)                                                                          \
    X(4, 4, WHOLE, false)                                                                          \
    X(5, 5, WHOLE, false)                                                                          \
    X(6, 6, WHOLE, false)                                                                          \
    X(7, 7, WHOLE, false)                                                                          \
    X(8, 8, WHOLE, false)
#define BODIES(name, ...)                                                                          \
    static void gather_##name(const csr_strip *s, const tw_csr_args *args) {                       \
        const csr_shape shape = {__VA_ARGS__};                                                     \
        if (shape.fill == ONE && args->irregular)                                                  \
            gather_irregular(*s, shape.dense);                                                     \
        else if (shape.fill == ONE && args->any_order)                                             \
            gather_one_column(*s, shape.dense, true);                                              \
        else if (shape.fill == ONE)                                                                \
            gather_one_column(*s, shape.dense, false);                                             \
        else                                                                                       \
            gather(*s, shape, args->lines);                                                        \
    }                                                                                              \
    static void scatter_##name(const csr_strip *s, const tw_csr_args *args) {                      \
        const csr_shape shape = {__VA_ARGS__};                                                     \
        if (shape.fill == ONE && args->irregular)                                                  \
            scatter_irregular(*s, shape.dense);                                                    \
        else if (shape.fill == ONE)                                                                \
            scatter_one_column(*s, shape.dense, args->triples);                                    \
        else if (shape.fill == PART)                                                               \
            scatter_narrow(*s, shape, args->triples);                                              \
        else                                                                                       \
            scatter(*s, shape, args->lines, args->triples);                                        \
    }
#define LIST(name, ...) {gather_##name, scatter_##name},
EACH_SHAPE(BODIES)
static csr_body *const bodies[][2] = {EACH_SHAPE(LIST)};
enum { DENSE_BODY, ONE_BODY, PART_BODY };

static int64_t step_of(tw_dtype type) {
    return type == TW_I32 ? sizeof(int32_t) : sizeof(int64_t);
}

static const char *low_words(const char *numbers, tw_dtype type) {
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ && type == TW_I64 ? numbers + 4 : numbers;
}

static void each_strip(const tw_csr_args *args, bool scatters) {
    csr_strip s = {.pointers = low_words(args->pointers, args->pointer_type),
                   .indices = low_words(args->indices, args->index_type),
                   .values = args->values,
                   .pointer_step = step_of(args->pointer_type),
                   .index_step = step_of(args->index_type),
                   .b_row = args->b_row,
                   .to_row = args->to_row,
                   .lines = args->lines,
                   .entries = args->triples
                                  ? args->lines
                                  : tw_get_index(args->pointers, args->pointer_type, args->lines) -
                                        tw_get_index(args->pointers, args->pointer_type, 0)};
    const bool dense =
        args->index_type == TW_I32 && s.to_row == REAL_BYTES && (scatters || s.b_row == REAL_BYTES);
    const int64_t vectors = tw_ceil_div(args->columns, LANES);
    const int64_t strips = tw_ceil_div(vectors, STRIP_VECTORS);
    for (int64_t strip = 0, begin = 0, end; strip < strips; strip++, begin = end) {
        end = strip + 1 < strips ? tw_cut(args->columns, LANES, strips, strip + 1) : args->columns;
        const int64_t width = end - begin;
        s.b = args->b + begin * REAL_BYTES;
        s.to = args->to + begin * REAL_BYTES;
        s.last = width < LANES ? width : (width - LANES) * REAL_BYTES;
        const int64_t body = width >= LANES ? PART_BODY + tw_ceil_div(width, LANES)
                             : width > 1    ? PART_BODY
                             : dense        ? DENSE_BODY
                                            : ONE_BODY;
        bodies[body][scatters](&s, args);
    }
}

void TW_SYMBOL(tw_csr_gather)(const tw_csr_args *args) {
    each_strip(args, false);
}

void TW_SYMBOL(tw_csr_scatter)(const tw_csr_args *args) {
    each_strip(args, true);
}

/* The compiler vectorises these loops. A sign bit marks what is out of range. */
bool TW_SYMBOL(tw_indices_within)(const void *indices, tw_dtype type, int64_t count,
                                  int64_t limit) {
    const uint64_t last = (uint64_t)(limit - 1);
    if (type == TW_I32) {
        uint32_t most = 0;
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) {
            const uint32_t index = (uint32_t)tw_get_index(indices, TW_I32, i);
            most = index > most ? index : most;
        }
        return !count || (most <= INT32_MAX && most < limit);
    }
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t index = (uint64_t)tw_get_index(indices, TW_I64, i);
        signs |= index | (last - index);
    }
    return !(signs >> 63);
}

bool TW_SYMBOL(tw_pointers_ascend)(const void *pointers, tw_dtype type, int64_t count) {
    uint32_t signs = 0;
    uint64_t high = tw_get_index(pointers, type, 0) < 0 ? UINT64_MAX : 0;
    const int64_t narrow = type == TW_I32 ? count : 0;
    for (int64_t i = 0; i < narrow; i++) {
        const uint32_t end = (uint32_t)tw_get_index(pointers, TW_I32, i + 1);
        signs |= end | (end - (uint32_t)tw_get_index(pointers, TW_I32, i));
    }
    for (int64_t i = 0; i < count - narrow; i++) {
        const uint64_t end = (uint64_t)tw_get_index(pointers, TW_I64, i + 1);
        high |= (end & UINT64_C(1) << 63) | (end - (uint64_t)tw_get_index(pointers, TW_I64, i));
    }
    return !(signs >> 31 | high >> 32);
}
