#include "base/sizes.h"
#include "format/element.h"
#include "ops/reduce/problem.h"

static double log_add(double a, double b) {
    return a == b ? a + M_LN2 : isnan(a) || isnan(b) ? NAN : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static double update_real(tw_reduce_op op, double old, double x) {
    switch (op) {
    case TW_PROD: return old * x;
    case TW_MIN: return old < x || isnan(old) ? old : x;
    case TW_MAX: return old > x || isnan(old) ? old : x;
    case TW_ALL: return old != 0 ? x : 0;
    case TW_ANY: return old != 0 ? 1 : x;
    case TW_LOGSUMEXP: return log_add(old, x);
    default: return old + x;
    }
}

static int64_t update_integer(tw_reduce_op op, int64_t old, int64_t x) {
    switch (op) {
    case TW_PROD: return (int64_t)((uint64_t)old * (uint64_t)x);
    case TW_MIN: return tw_min(old, x);
    case TW_MAX: return tw_max(old, x);
    case TW_ALL: return old ? x : 0;
    case TW_ANY: return old ? 1 : x;
    default: return (int64_t)((uint64_t)old + (uint64_t)x);
    }
}

static void store_integers(const tw_reduce_problem *p, const char *state, int64_t count, char *out,
                           int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    for (int64_t i = 0; i < count; i++, state += size) {
        int64_t x = tw_get_integer(state, p->working);
        if (p->terms == 0 && p->output == TW_I32)
            x = tw_max(INT32_MIN, tw_min(x, INT32_MAX)); /* the identities of min and max */
        x = update_integer(TW_PROD, x, (int64_t)p->scale);
        if (p->update)
            x = update_integer(p->op, tw_get_integer(out + i * stride, p->output), x);
        tw_set_integer(out + i * stride, p->output, x);
    }
}

enum { CHUNK = 256 };

static void store_reals(const tw_reduce_problem *p, const char *state, int64_t plane, int64_t count,
                        char *out, int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    const double terms = (double)p->terms, scale = p->scale;
    double x[CHUNK], other[CHUNK];
    tw_get_numbers(state, p->working, size, count, x);
    if (p->op == TW_LOGSUMEXP) {
        tw_get_numbers(state + plane, p->working, size, count, other);
        for (int64_t i = 0; i < count; i++)
            x[i] += log(other[i]) + scale;
    } else {
        const double zero = p->terms ? -0.0 : 0.0; /* an empty sum's is positive */
        for (int64_t i = 0; p->op == TW_MEAN && i < count; i++)
            x[i] /= terms;
        for (int64_t i = 0; i < count; i++)
            x[i] = x[i] * scale + zero;
    }
    if (p->update) {
        tw_get_numbers(out, p->output, stride, count, other);
        for (int64_t i = 0; i < count; i++)
            x[i] = update_real(p->op, other[i], x[i]);
    }
    tw_set_numbers(out, p->output, stride, count, x);
}

void tw_reduce_epilogue(const tw_reduce_problem *p, const char *state, int64_t plane, int64_t count,
                        char *out, int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    const bool unchanged =
        p->op != TW_MEAN && p->op != TW_LOGSUMEXP && p->scale == 1 && !p->update && p->terms > 0;
    if (unchanged && p->output == p->working && p->output != TW_BOOL &&
        (stride == size || count == 1))
        memcpy(out, state, (size_t)(count * size));
    else if (tw_is_integer(p->output))
        store_integers(p, state, count, out, stride);
    else
        for (int64_t i = 0; i < count; i += CHUNK)
            store_reals(p, state + i * size, plane, tw_min(CHUNK, count - i), out + i * stride,
                        stride);
}
