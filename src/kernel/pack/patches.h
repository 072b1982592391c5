/* Packing for convolutions. B is the matrix of an image's patches (im2col), with a row for each
 * channel and tap and a column for each output pixel. It never exists whole: each band of a strip
 * is gathered from the image as it is needed.
 *
 * A vector of neighbouring output pixels reads a few *runs* of the image, one for each output row
 * that it touches, and just one where input and output rows are equally long. Each run is a masked
 * load, which leaves zeros for the padding. A strip is taken in *spans* of a few vectors, whose
 * masks fit in one word for each tap. A mask has a bit for each element that its loads pass over:
 * two for a lane at a stride of two. */
#ifndef TW_KERNEL_PACK_PATCHES_H
#define TW_KERNEL_PACK_PATCHES_H

#include "base/sizes.h"
#include "kernel/pack/convert.h"
#include "kernel/pack/pack.h"
#include "kernel/pack/prefetch.h"

enum {
    TAPS_AT_ONCE = 128,
    SPAN_VECTORS = 4,
    MOST_PREFETCHED = 2048 /* bytes */,
    LAST_AXIS = TW_MAX_IMAGE_AXES - 1
};
_Static_assert(SPAN_VECTORS *LANES <= 64, "a span's mask is a uint64_t");

/* Lanes in one output row. The first one's patch begins at the pixel `at`. */
typedef struct {
    int64_t at[TW_MAX_IMAGE_AXES];
    int first, count;
} span_row;

/* A run's vector lies `offset` from the tap's element of the image's first patch. */
typedef struct {
    int64_t offset;
    uint64_t mask;
} patch_run;

typedef struct {
    int apart;    /* the bits of a lane */
    int64_t step; /* the bytes between neighbours in a run */
    int vectors, row_count, most_runs;
    int run_counts[SPAN_VECTORS];
    int64_t least_offset, most_offset; /* of the runs */
    span_row rows[SPAN_VECTORS * LANES];
    patch_run runs[SPAN_VECTORS][LANES];
    int64_t first_tap, tap_count;
    patch_run taps[TAPS_AT_ONCE]; /* from the start of a channel; the lanes that are no padding */
} patch_span;

/* Splits a row-major index over `lengths`. */
TW_INLINE void split_index(int64_t index, const int64_t *lengths, int64_t *digits) {
    TW_UNROLLED_FOR (i, TW_MAX_IMAGE_AXES) {
        digits[LAST_AXIS - i] = index ? index % lengths[LAST_AXIS - i] : 0;
        index = index ? index / lengths[LAST_AXIS - i] : 0;
    }
}

/* Adds `count` to such an index, which must not pass the end of its last axis. */
TW_INLINE void advance_index(int64_t count, const int64_t *lengths, int64_t *digits) {
    digits[LAST_AXIS] += count;
    TW_UNROLLED_FOR (i, LAST_AXIS) {
        if (digits[LAST_AXIS - i] < lengths[LAST_AXIS - i])
            return;
        digits[LAST_AXIS - i] = 0;
        digits[LAST_AXIS - i - 1]++;
    }
}

TW_INLINE uint64_t mask_of(const patch_span *s, int first, int count) {
    return count > 0 ? UINT64_MAX >> (64 - count * s->apart) << first * s->apart : 0;
}

static void add_runs(patch_span *s, const span_row *row, int64_t offset) {
    const uint64_t elements = s->apart == 1 ? UINT64_MAX : UINT64_MAX / 3;
    for (int v = row->first / LANES; v * LANES < row->first + row->count; v++) {
        const patch_run run = {offset + (v * LANES - row->first) * s->step,
                               mask_of(s, row->first, row->count) & mask_of(s, v * LANES, LANES) &
                                   elements};
        int *count = &s->run_counts[v];
        if (*count && s->runs[v][*count - 1].offset == run.offset)
            s->runs[v][*count - 1].mask |= run.mask;
        else
            s->runs[v][(*count)++] = run;
        s->least_offset = tw_min(s->least_offset, run.offset);
        s->most_offset = tw_max(s->most_offset, run.offset);
        s->most_runs = (int)tw_max(s->most_runs, *count);
    }
}

/* For `lanes` output pixels from `pixel` on, which moves past them. */
static void find_runs(const tw_patches *g, int64_t *pixel, int lanes, patch_span *s) {
    s->vectors = (lanes + LANES - 1) / LANES;
    s->row_count = s->most_runs = 0;
    s->least_offset = INT64_MAX;
    s->most_offset = INT64_MIN;
    memset(s->run_counts, 0, sizeof s->run_counts);
    for (int first = 0; first < lanes;) {
        span_row *row = &s->rows[s->row_count++];
        row->first = first;
        row->count = (int)tw_min(lanes - first, g->output[LAST_AXIS] - pixel[LAST_AXIS]);
        int64_t offset = 0;
        TW_UNROLLED_FOR (axis, TW_MAX_IMAGE_AXES) {
            row->at[axis] = pixel[axis] * g->stride[axis] - g->padding[axis];
            offset += row->at[axis] * g->pixel_stride[axis];
        }
        add_runs(s, row, offset);
        advance_index(row->count, g->output, pixel);
        first += row->count;
    }
    for (int v = 0; v < s->vectors; v++)
        for (int r = s->run_counts[v]; r < s->most_runs; r++)
            s->runs[v][r] = (patch_run){s->runs[v][0].offset, 0};
}

/* The lanes whose patches, `shift` pixels along an axis, are inside the image on that axis. */
TW_INLINE uint64_t inside_along(const tw_patches *g, const patch_span *s, int axis, int64_t shift) {
    const int64_t stride = axis == LAST_AXIS ? g->stride[axis] : 0, side = g->input[axis];
    uint64_t inside = 0;
    for (const span_row *row = s->rows; row < s->rows + s->row_count; row++) {
        const int64_t at = row->at[axis] + shift;
        int begin = 0, end = stride || (at >= 0 && at < side) ? row->count : 0;
        while (stride && begin < end && at + begin * stride < 0)
            begin++;
        while (stride && begin < end && at + (end - 1) * stride >= side)
            end--;
        inside |= mask_of(s, row->first + begin, end - begin);
    }
    return inside;
}

static void find_taps(const tw_patches *g, patch_span *s) {
    int64_t k[TW_MAX_IMAGE_AXES], known[TW_MAX_IMAGE_AXES] = {-1, -1, -1};
    uint64_t inside[TW_MAX_IMAGE_AXES] = {0};
    split_index(s->first_tap, g->kernel, k);
    for (int64_t t = 0; t < s->tap_count; t++, advance_index(1, g->kernel, k)) {
        patch_run tap = {0, UINT64_MAX};
        TW_UNROLLED_FOR (axis, TW_MAX_IMAGE_AXES) {
            if (known[axis] != k[axis])
                inside[axis] = inside_along(g, s, axis, k[axis] * g->dilation[axis]);
            known[axis] = k[axis];
            tap.offset += k[axis] * g->dilation[axis] * g->pixel_stride[axis];
            tap.mask &= inside[axis];
        }
        s->taps[t] = tap;
    }
}

TW_INLINE vec load_runs(const char *image, patch_run tap, const patch_run *runs, int count, int v,
                        int apart) {
    vec_bits halves[2] = {0};
    for (int r = 0; r < count; r++) {
        const uint64_t mask = (tap.mask & runs[r].mask) >> v * LANES * apart;
        TW_UNROLLED_FOR (h, apart)
            halves[h] |=
                (vec_bits)vec_load_masked(image + (tap.offset + runs[r].offset + h * VECTOR_BYTES),
                                          (uint32_t)(mask >> h * LANES) & ((1U << LANES) - 1));
    }
    if (apart == 1)
        return (vec)halves[0];
    const vec_bits low = halves[0], high = halves[1];
    vec_bits even;
    TW_UNROLLED_FOR (l, LANES)
        even[l] = l < LANES / 2 ? low[2 * l % LANES] : high[2 * l % LANES];
    return (vec)even;
}

static void pack_lanes(const tw_pack_args *p, const patch_span *s, patch_run tap, char *to) {
    for (int v = 0; v < s->vectors; v++) {
        real x[LANES] = {0};
        for (const patch_run *run = s->runs[v]; run < s->runs[v] + s->run_counts[v]; run++) {
            for (uint64_t left = tap.mask & run->mask; left; left &= left - 1) {
                const int l = __builtin_ctzll(left) % LANES;
                x[l] =
                    (real)tw_get_real(p->b + (tap.offset + run->offset + l * s->step), p->dtype, 0);
            }
        }
        vec_store_up_to(to + v * VECTOR_BYTES, p->columns - (int64_t)v * LANES, vec_load(x));
    }
}

/* The rows of the span's taps, where `p.columns` are left of the strip. With `apart` 0, lanes are
 * loaded one by one. */
TW_INLINE void pack_span(const tw_pack_args *args, const tw_patches *g,
                         const patch_span *restrict s, int apart, int runs) {
    const tw_pack_args p = *args;
    const int64_t taps = g->kernel[0] * g->kernel[1] * g->kernel[2], stride = g->channel_stride;
    const int64_t first_tap = s->first_tap, tap_count = s->tap_count, vectors = s->vectors;
    int64_t channel_row = p.rows[0] / taps * taps, channel_offset = p.rows[0] / taps * stride;
    /* What the span reads of a channel is prefetched, unless that is spread over long rows. */
    const int64_t first = s->taps[0].offset + s->least_offset;
    const int64_t reach =
        s->taps[tap_count - 1].offset - first + (apart + 1) * VECTOR_BYTES + s->most_offset;
    const int64_t prefetched = apart && reach <= MOST_PREFETCHED ? reach / REAL_BYTES : 0;
    char *restrict to = p.to;
    for (const int32_t *row = p.rows; row < p.rows + p.count; row++, to += p.strip * REAL_BYTES) {
        for (; *row - channel_row >= taps; channel_row += taps) {
            channel_offset += stride;
            prefetch_reals(p.b + (channel_offset + ROWS_AHEAD * stride + first), prefetched);
        }
        const int64_t t = *row - channel_row - first_tap;
        if ((uint64_t)t >= (uint64_t)tap_count)
            continue;
        const patch_run tap = {channel_offset + s->taps[t].offset, s->taps[t].mask};
        if (!apart)
            pack_lanes(args, s, tap, to);
        TW_UNROLLED_FOR (v, SPAN_VECTORS)
            if (apart && v * apart < SPAN_VECTORS && v < vectors)
                vec_store(to + v * VECTOR_BYTES, load_runs(p.b, tap, s->runs[v], runs, v, apart));
    }
}

__attribute__((noinline)) static void pack_taps(const tw_pack_args *p, const tw_patches *g,
                                                const patch_span *s, bool by_lanes) {
    if (by_lanes)
        pack_span(p, g, s, 0, 0);
    else if (s->apart == 1 && s->most_runs == 1)
        pack_span(p, g, s, 1, 1);
    else if (s->apart == 1)
        pack_span(p, g, s, 1, s->most_runs);
    else if (s->most_runs == 1)
        pack_span(p, g, s, 2, 1);
    else
        pack_span(p, g, s, 2, s->most_runs);
}

/* One strip. */
static void pack_patches(const tw_pack_args p, const tw_patches *g, int64_t first_column) {
    const int64_t taps = g->kernel[0] * g->kernel[1] * g->kernel[2];
    patch_span s; /* the arrays are written before they are read */
    s.step = g->stride[LAST_AXIS] * g->pixel_stride[LAST_AXIS];
    const bool by_lanes = p.dtype != REAL_DTYPE || p.strip % LANES ||
                          (s.step != REAL_BYTES && s.step != 2 * REAL_BYTES);
    s.apart = by_lanes || s.step == REAL_BYTES ? 1 : 2;
    const int lanes = SPAN_VECTORS * LANES / s.apart;
    int64_t pixel[TW_MAX_IMAGE_AXES];
    split_index(first_column, g->output, pixel);
    for (int64_t j = 0; j < p.columns && p.count; j += lanes) {
        tw_pack_args span = p;
        span.to += j * REAL_BYTES;
        span.columns = p.strip - j;
        find_runs(g, pixel, (int)tw_min(lanes, p.columns - j), &s);
        for (s.first_tap = 0; s.first_tap < taps; s.first_tap += TAPS_AT_ONCE) {
            s.tap_count = tw_min(TAPS_AT_ONCE, taps - s.first_tap);
            find_taps(g, &s);
            pack_taps(&span, g, &s, by_lanes);
        }
    }
}

#endif
