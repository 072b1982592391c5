/* A set's kernels for reductions. */
#include "kernel/pack/convert.h"
#include "kernel/reduce/fold.h"

TW_INLINE void convert_each(const char *restrict from, tw_dtype given, int64_t stride,
                            int64_t count, fold_kind wanted, char *restrict to) {
    const bool is_narrow = given != TW_U32 && given != TW_I64 && given != TW_U64;
    for (int64_t i = 0; i < count; i++, from += stride, to += wanted.size) {
        if (tw_is_real(wanted.dtype) && is_narrow) /* AVX2 converts only 32-bit integers */
            *(real *)to = (real)(int32_t)tw_get_integer(from, given);
        else if (tw_is_real(wanted.dtype))
            *(real *)to = (real)tw_get_number(from, given);
        else if (given == TW_F64)
            *to = (char)(tw_get_real(from, given, 0) != 0);
        else if (tw_is_float(given))
            *to = (char)(tw_get_float(from, given) != 0);
        else
            tw_set_integer(to, wanted.dtype, tw_get_integer(from, given));
    }
}

/* Narrow integers are only ever gathered from their own type. */
TW_INLINE void convert(const char *from, tw_dtype given, int64_t stride, int64_t count,
                       fold_kind wanted, char *to) {
    const bool from_any = tw_is_real(wanted.dtype) || wanted.dtype == TW_BOOL || wanted.size == 8;
#define FROM(name, type)                                                                           \
    if (given == (name) && (from_any || wanted.dtype == (name)) &&                                 \
        (tw_is_integer(name) || wanted.dtype == TW_BOOL)) {                                        \
        if (stride == sizeof(type))                                                                \
            convert_each(from, name, sizeof(type), count, wanted, to);                             \
        else if (stride == 2 * sizeof(type))                                                       \
            convert_each(from, name, 2 * sizeof(type), count, wanted, to);                         \
        else                                                                                       \
            convert_each(from, name, stride, count, wanted, to);                                   \
    }
#ifdef VECTOR_HAS_F16
    /* Short rows are common here, so their last pairs of elements are converted as a vector too. */
    if (wanted.dtype == TW_F32 && given == TW_F16 && stride == 2) {
        for (; count >= LANES; count -= LANES, from += VECTOR_BYTES / 2, to += VECTOR_BYTES)
            vec_store(to, vec_load_f16(from));
        const int64_t pairs = count / 2;
        if (pairs) {
            const vec halves = vec_load_part(from, (int)pairs);
            vec_store(to, vec_load_f16(&halves));
        }
        if (count % 2)
            ((real *)to)[count - 1] = tw_get_float(from + 4 * pairs, TW_F16);
        return;
    }
#endif
    if (tw_is_real(wanted.dtype) && tw_is_float(given))
        widen_to_reals(from, given, stride, count, to);
    TW_EACH_INTEGER(FROM)
    FROM(TW_BOOL, uint8_t)
    FROM(TW_F16, uint16_t)
    FROM(TW_BF16, uint16_t)
    FROM(TW_F32, float)
    FROM(TW_F64, double)
}

#define CONVERSION(type, dtype)                                                                    \
    static void to_##type(const char *from, tw_dtype given, int64_t stride, int64_t count,         \
                          char *to) {                                                              \
        convert(from, given, stride, count, (fold_kind){dtype, .size = sizeof(type)}, to);         \
    }

#define FOLD(name, type, dtype, op, ...)                                                           \
    static const fold_kind kind_##name = {dtype, op, sizeof(type)};                                \
    static void leaf_##name(const char *const *rows, int count, int64_t bytes, char *state,        \
                            int64_t plane) {                                                       \
        fold_leaf(kind_##name, rows, count, bytes, state, plane);                                  \
    }                                                                                              \
    static void merge_##name(char *state, const char *other, int64_t bytes, int64_t plane) {       \
        fold_merge(kind_##name, state, other, bytes, plane);                                       \
    }                                                                                              \
    static void halve_##name(char *state, int64_t bytes, int64_t kept, int64_t plane) {            \
        fold_halve(kind_##name, state, bytes, kept, plane);                                        \
    }                                                                                              \
    static void runs_##name(const char *data, int64_t stride, int64_t count, int64_t bytes,        \
                            const void *identity, char *state, int64_t plane) {                    \
        if ((op) == TW_LOGSUMEXP)                                                                  \
            fold_logsumexp_runs(data, stride, count, bytes, identity, state, plane);               \
        else                                                                                       \
            fold_runs(kind_##name, data, stride, count, bytes, identity, state);                   \
    }                                                                                              \
    static const tw_fold_kernel name = {dtype,         op,          1 + ((op) == TW_LOGSUMEXP),    \
                                        {__VA_ARGS__}, leaf_##name, merge_##name,                  \
                                        halve_##name,  runs_##name, to_##type}

#define REAL_FOLD(name, op, neutral)                                                               \
    FOLD(name, real, REAL_DTYPE, op, .TW_BY_TYPE(f32, f64) = (neutral))
CONVERSION(real, REAL_DTYPE)
REAL_FOLD(real_sum, TW_SUM, -0.0F);
REAL_FOLD(real_squares, TW_SUM_SQUARES, 0);
REAL_FOLD(real_prod, TW_PROD, 1);
REAL_FOLD(real_min, TW_MIN, INFINITY);
REAL_FOLD(real_max, TW_MAX, -INFINITY);
REAL_FOLD(real_logsumexp, TW_LOGSUMEXP, -INFINITY);

/* For these two types there are only `runs` and whole leaves, of a sum in f32, at least a vector
 * long. */
#if VECTOR_BYTES >= 32 && TW_REAL_BITS == 32
#define WIDENING_SUM(name, given)                                                                  \
    static void runs_##name(const char *data, int64_t stride, int64_t count, int64_t bytes,        \
                            const void *identity, char *state, int64_t plane) {                    \
        (void)plane;                                                                               \
        fold_runs((fold_kind){given, TW_SUM, sizeof(real)}, data, stride, count, bytes, identity,  \
                  state);                                                                          \
    }                                                                                              \
    static void leaf_##name(const char *const *rows, int count, int64_t bytes, char *state,        \
                            int64_t plane) {                                                       \
        (void)count;                                                                               \
        fold_leaf_of((fold_kind){given, TW_SUM, sizeof(real)}, rows, TW_LEAF_ROWS, bytes, state,   \
                     plane);                                                                       \
    }                                                                                              \
    static const tw_fold_kernel name = {                                                           \
        .dtype = (given), .op = TW_SUM, .leaf = leaf_##name, .runs = runs_##name}
WIDENING_SUM(f16_sum, TW_F16);
WIDENING_SUM(bf16_sum, TW_BF16);
#define WIDENING_FOLDS &f16_sum, &bf16_sum,
#else
#define WIDENING_FOLDS
#endif

#define EXTREMES(type, dtype, least, greatest)                                                     \
    CONVERSION(type, dtype)                                                                        \
    FOLD(min_##type, type, dtype, TW_MIN, .bits = (int64_t)(greatest));                            \
    FOLD(max_##type, type, dtype, TW_MAX, .bits = (least))

#if TW_REAL_BITS == 32
EXTREMES(int8_t, TW_I8, INT8_MIN, INT8_MAX);
EXTREMES(int16_t, TW_I16, INT16_MIN, INT16_MAX);
EXTREMES(int32_t, TW_I32, INT32_MIN, INT32_MAX);
EXTREMES(uint8_t, TW_U8, 0, UINT8_MAX);
EXTREMES(uint16_t, TW_U16, 0, UINT16_MAX);
EXTREMES(uint32_t, TW_U32, 0, UINT32_MAX);
CONVERSION(char, TW_BOOL)
FOLD(all_true, char, TW_BOOL, TW_ALL, .bits = 1);
FOLD(any_true, char, TW_BOOL, TW_ANY, .bits = 0);
#define INTEGER_FOLDS                                                                              \
    &min_int8_t, &max_int8_t, &min_int16_t, &max_int16_t, &min_int32_t, &max_int32_t,              \
        &min_uint8_t, &max_uint8_t, &min_uint16_t, &max_uint16_t, &min_uint32_t, &max_uint32_t,    \
        &all_true, &any_true
#else
EXTREMES(int64_t, TW_I64, INT64_MIN, INT64_MAX);
EXTREMES(uint64_t, TW_U64, 0, UINT64_MAX);
FOLD(integer_sum, int64_t, TW_I64, TW_SUM, .bits = 0);
FOLD(integer_squares, int64_t, TW_I64, TW_SUM_SQUARES, .bits = 0);
FOLD(integer_prod, int64_t, TW_I64, TW_PROD, .bits = 1);
#define INTEGER_FOLDS                                                                              \
    &min_int64_t, &max_int64_t, &min_uint64_t, &max_uint64_t, &integer_sum, &integer_squares,      \
        &integer_prod
#endif

const tw_fold_kernel *const TW_SYMBOL(tw_folds)[] = {
    &real_sum, &real_squares,   &real_prod,    &real_min,
    &real_max, &real_logsumexp, INTEGER_FOLDS, WIDENING_FOLDS NULL};

void TW_SYMBOL(tw_divide)(char *state, int64_t count, int64_t divisor) {
    for (int64_t i = 0; i < count; i++)
        ((real *)state)[i] /= (real)divisor;
}

void TW_SYMBOL(tw_log1p)(char *x, int64_t count) {
    for (; count > 0; count -= LANES, x += VECTOR_BYTES)
        vec_store_up_to(x, count, vec_log1p(vec_load_up_to(x, count)));
}
