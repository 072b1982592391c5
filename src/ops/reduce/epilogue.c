#include "base/sizes.h"
#include "kernel/kernel.h"
#include "ops/reduce/problem.h"
#include "tensor/element.h"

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

static int64_t update_integer(const tw_reduce_problem *p, int64_t old, int64_t x) {
    const bool less = p->output == TW_U64 ? (uint64_t)old < (uint64_t)x : old < x;
    switch (p->op) {
    case TW_PROD: return (int64_t)((uint64_t)old * (uint64_t)x);
    case TW_MIN: return less ? old : x;
    case TW_MAX: return less ? x : old;
    case TW_ALL: return old ? x : 0;
    case TW_ANY: return old ? 1 : x;
    default: return (int64_t)((uint64_t)old + (uint64_t)x);
    }
}

/* The min or the max of no terms is the output type's extreme. */
static int64_t extreme_of(tw_dtype dtype, bool greatest) {
    const bool is_signed = dtype == TW_I8 || dtype == TW_I16 || dtype == TW_I32 || dtype == TW_I64;
    const int64_t most = (int64_t)(UINT64_MAX >> (64 - 8 * tw_dtype_size(dtype) + is_signed));
    return greatest ? most : is_signed ? ~most : 0;
}

static void store_integers(const tw_reduce_problem *p, const char *state, int64_t count, char *out,
                           int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    const bool unbounded = p->terms == 0 && (p->op == TW_MIN || p->op == TW_MAX);
    for (int64_t i = 0; i < count; i++, state += size) {
        int64_t x =
            unbounded ? extreme_of(p->output, p->op == TW_MIN) : tw_get_integer(state, p->working);
        x = (int64_t)((uint64_t)x * (uint64_t)(int64_t)p->scale);
        if (p->update)
            x = update_integer(p, tw_get_integer(out + i * stride, p->output), x);
        tw_set_integer(out + i * stride, p->output, x);
    }
}

enum { CHUNK = 256 };

/* The kernel rounds whole vectors far faster than the rest, so the last of a row of 16-bit results
 * go through a buffer. */
static void store_floats(tw_isa isa, const float *floats, int64_t count, char *out, tw_dtype dtype,
                         int64_t stride) {
    tw_store_kernel *store = tw_find_kernel_set(isa, TW_F32)->store;
    uint16_t last[16];
    const int64_t rest = stride == 2 && tw_dtype_size(dtype) == 2 ? count % TW_COUNT_OF(last) : 0,
                  most = count - rest;
    if (most)
        store(&(tw_store_args){(const char *)floats, 0, 1, most, out, dtype, 0, stride, NULL});
    if (rest) {
        float padded[TW_COUNT_OF(last)] = {0};
        memcpy(padded, floats + most, (size_t)rest * sizeof *floats);
        store(&(tw_store_args){(char *)padded, 0, 1, TW_COUNT_OF(last), (char *)last, dtype, 0,
                               stride, NULL});
        memcpy(out + most * stride, last, (size_t)rest * sizeof *last);
    }
}

static void store_reals(const tw_reduce_problem *p, tw_isa isa, const char *state, int64_t plane,
                        int64_t count, char *out, int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    const double terms = (double)p->terms, scale = p->scale;
    double x[CHUNK], other[CHUNK];
    tw_get_numbers(state, p->working, size, count, x);
    if (p->op == TW_LOGSUMEXP) {
        tw_get_numbers(state + plane, p->working, size, count, other);
        const double unlift = ldexp(1, -TW_LOGSUMEXP_LIFT(p->working));
        for (int64_t i = 0; i < count; i++)
            other[i] *= unlift;
        tw_find_kernel_set(isa, TW_F64)->log1p((char *)other, count);
        for (int64_t i = 0; i < count; i++)
            x[i] = x[i] + scale + other[i];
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
    if (p->working != TW_F32 || tw_is_real(p->output)) {
        tw_set_numbers(out, p->output, stride, count, x);
        return;
    }
    float floats[CHUNK];
    for (int64_t i = 0; i < count; i++)
        floats[i] = (float)x[i];
    store_floats(isa, floats, count, out, p->output, stride);
}

static void store_bools(const char *restrict state, int64_t count, char *restrict out,
                        int64_t stride) {
    for (int64_t i = 0; stride == 1 && i < count; i++)
        out[i] = (char)(state[i] != 0);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        out[i * stride] = (char)(state[i] != 0);
}

static inline void scatter(const char *state, size_t size, int64_t count, char *out,
                           int64_t stride) {
    for (int64_t i = 0; i < count; i++, state += size)
        memcpy(out + i * stride, state, size);
}

static void copy_elements(const char *state, int64_t size, int64_t count, char *out,
                          int64_t stride) {
    switch (stride == size ? 0 : size) {
    case 1: scatter(state, 1, count, out, stride); break;
    case 2: scatter(state, 2, count, out, stride); break;
    case 4: scatter(state, 4, count, out, stride); break;
    case 8: scatter(state, 8, count, out, stride); break;
    default: memcpy(out, state, (size_t)(count * size));
    }
}

/* Whether dividing in the working type gives the bits that store_reals would. */
static bool is_plain_mean(const tw_reduce_problem *p) {
    return p->op == TW_MEAN && (p->working == TW_F64 ? p->output == TW_F64
                                                     : p->output != TW_F64 && p->terms <= 1 << 24);
}

void tw_reduce_epilogue(const tw_reduce_problem *p, tw_isa isa, char *state, int64_t plane,
                        int64_t count, char *out, int64_t stride) {
    const int64_t size = (int64_t)tw_dtype_size(p->working);
    const bool unchanged = (is_plain_mean(p) || (p->op != TW_MEAN && p->op != TW_LOGSUMEXP)) &&
                           p->scale == 1 && !p->update && p->terms > 0;
    if (unchanged && p->op == TW_MEAN)
        tw_find_kernel_set(isa, p->working)->divide(state, count, p->terms);
    if (unchanged && p->output == TW_BOOL)
        store_bools(state, count, out, stride);
    else if (unchanged && p->output == p->working)
        copy_elements(state, size, count, out, stride);
    else if (unchanged && p->working == TW_F32)
        store_floats(isa, (const float *)state, count, out, p->output, stride);
    else if (tw_is_integer(p->output))
        store_integers(p, state, count, out, stride);
    else
        for (int64_t i = 0; i < count; i += CHUNK)
            store_reals(p, isa, state + i * size, plane, tw_min(CHUNK, count - i), out + i * stride,
                        stride);
}
