/* A set's kernels for reductions. */
#include "kernel/pack/convert.h"
#include "kernel/reduce/fold.h"

#define WHOLE TW_BY_TYPE(TW_BOOL, TW_I64)

static void widen_whole(const char *from, tw_dtype dtype, int64_t stride, int64_t count, char *to) {
    widen(from, dtype, stride, count, WHOLE, to);
}

#define FOLD(name, dtype, op, member, neutral)                                                     \
    static void leaf_##name(const char *const *rows, int count, int64_t bytes, char *state,        \
                            int64_t plane) {                                                       \
        fold_leaf((fold_kind){dtype, op}, rows, count, bytes, state, plane);                       \
    }                                                                                              \
    static void merge_##name(char *state, const char *other, int64_t bytes, int64_t plane) {       \
        fold_merge((fold_kind){dtype, op}, state, other, bytes, plane);                            \
    }                                                                                              \
    static void halve_##name(char *state, int64_t bytes, int64_t kept, int64_t plane) {            \
        fold_halve((fold_kind){dtype, op}, state, bytes, kept, plane);                             \
    }                                                                                              \
    static void runs_##name(const char *data, int64_t stride, int64_t count, int64_t bytes,        \
                            const void *identity, char *state) {                                   \
        if (TW_FOLDS_RUNS(dtype, op))                                                              \
            fold_runs((fold_kind){dtype, op}, data, stride, count, bytes, identity, state);        \
    }                                                                                              \
    static const tw_fold_kernel name = {dtype,                                                     \
                                        op,                                                        \
                                        1 + ((op) == TW_LOGSUMEXP),                                \
                                        {.member = (neutral)},                                     \
                                        leaf_##name,                                               \
                                        merge_##name,                                              \
                                        halve_##name,                                              \
                                        runs_##name,                                               \
                                        (dtype) == REAL_DTYPE ? widen_to_reals : widen_whole}

#define REAL_FOLD(name, op, neutral) FOLD(name, REAL_DTYPE, op, TW_BY_TYPE(f32, f64), neutral)
REAL_FOLD(real_sum, TW_SUM, -0.0F);
REAL_FOLD(real_squares, TW_SUM_SQUARES, 0);
REAL_FOLD(real_prod, TW_PROD, 1);
REAL_FOLD(real_min, TW_MIN, INFINITY);
REAL_FOLD(real_max, TW_MAX, -INFINITY);
REAL_FOLD(real_logsumexp, TW_LOGSUMEXP, -INFINITY);

#if TW_REAL_BITS == 32
FOLD(whole_all, TW_BOOL, TW_ALL, flag, 1);
FOLD(whole_any, TW_BOOL, TW_ANY, flag, 0);
#define WHOLE_FOLDS &whole_all, &whole_any
#else
FOLD(whole_sum, TW_I64, TW_SUM, i64, 0);
FOLD(whole_squares, TW_I64, TW_SUM_SQUARES, i64, 0);
FOLD(whole_prod, TW_I64, TW_PROD, i64, 1);
FOLD(whole_min, TW_I64, TW_MIN, i64, INT64_MAX);
FOLD(whole_max, TW_I64, TW_MAX, i64, INT64_MIN);
#define WHOLE_FOLDS &whole_sum, &whole_squares, &whole_prod, &whole_min, &whole_max
#endif

const tw_fold_kernel *const TW_SYMBOL(tw_folds)[] = {
    &real_sum, &real_squares, &real_prod, &real_min, &real_max, &real_logsumexp, WHOLE_FOLDS, NULL};
