/* Packing for convolutions. B is the matrix of an image's patches (im2col), with a row for each
 * channel and tap and a column for each output pixel. It never exists whole: each band of a strip
 * is gathered from the image as it is needed.
 *
 * A vector of neighbouring output pixels reads a few runs of the image, one for each output row
 * that it touches, and just one where input and output rows are equally long. Each run is a whole
 * load, and masks then clear the lanes that fall in the padding. */
#ifndef TW_KERNEL_PACK_PATCHES_H
#define TW_KERNEL_PACK_PATCHES_H

#include "base/sizes.h"
#include "kernel/pack/convert.h"
#include "kernel/pack/pack.h"

enum { TAPS_AT_ONCE = 128, LAST_AXIS = TW_MAX_IMAGE_AXES - 1 };

/* Coordinates wrap round, so that one comparison tests both ends of an axis. */
typedef TW_BY_TYPE(uint32_t, uint64_t) coordinate;

/* A row of B: how far its element lies from a patch's first, in bytes and in pixels. */
typedef struct {
    int64_t offset;
    coordinate shift[TW_MAX_IMAGE_AXES];
} tap;

/* A vector of B's columns: where their patches begin, and the runs that those form. */
typedef struct {
    vec_bits at[TW_MAX_IMAGE_AXES], in_run[LANES];
    int64_t offset[LANES], run_start[LANES], least_start, most_start;
    int runs;
} patch_vector;

/* Splits a row-major index over `lengths`, and returns what is left over. */
TW_INLINE int64_t split_index(int64_t index, const int64_t *lengths, int64_t *digits) {
    for (int axis = LAST_AXIS; axis >= 0; index /= lengths[axis--])
        digits[axis] = index % lengths[axis];
    return index;
}

/* Moves to the next such index, and returns the carry. */
TW_INLINE int next_index(const int64_t *lengths, int64_t *digits) {
    TW_UNROLLED_FOR (i, TW_MAX_IMAGE_AXES) {
        if (++digits[LAST_AXIS - i] < lengths[LAST_AXIS - i])
            return 0;
        digits[LAST_AXIS - i] = 0;
    }
    return 1;
}

static void find_taps(const tw_patches *g, const int32_t *rows, int64_t count, tap *taps) {
    int64_t channel = 0, k[TW_MAX_IMAGE_AXES] = {0};
    for (int64_t i = 0; i < count; i++) {
        channel = i > 0 && rows[i] == rows[i - 1] + 1 ? channel + next_index(g->kernel, k)
                                                      : split_index(rows[i], g->kernel, k);
        int64_t offset = channel * g->channel_stride;
        TW_UNROLLED_FOR (axis, TW_MAX_IMAGE_AXES) {
            const int64_t shift = k[axis] * g->dilation[axis] - g->padding[axis];
            taps[i].shift[axis] = (coordinate)shift;
            offset += shift * g->pixel_stride[axis];
        }
        taps[i].offset = offset;
    }
}

/* `step` is the bytes between neighbours in a run. Lanes from `count` on lie outside the image. */
static void find_patches(const tw_patches *g, int64_t first, int64_t count, int64_t step,
                         patch_vector *v) {
    int64_t pixel[TW_MAX_IMAGE_AXES];
    split_index(first, g->output, pixel);
    memset(v->at, 0, sizeof v->at);
    v->runs = 0;
    v->least_start = INT64_MAX;
    v->most_start = INT64_MIN;
    for (int l = 0; l < LANES; l++, next_index(g->output, pixel)) {
        v->offset[l] = 0;
        TW_UNROLLED_FOR (axis, TW_MAX_IMAGE_AXES) {
            const int64_t at = pixel[axis] * g->stride[axis];
            v->at[axis][l] = (coordinate)(l < count ? at : 2 * TW_MAX_IMAGE_SIDE);
            v->offset[l] += at * g->pixel_stride[axis];
        }
        const int64_t start = v->offset[l] - l * step;
        if (l == 0 || (l < count && start != v->run_start[v->runs - 1])) {
            v->in_run[v->runs] = (vec_bits){0};
            v->run_start[v->runs++] = start;
            v->least_start = tw_min(v->least_start, start);
            v->most_start = tw_max(v->most_start, start);
        }
        v->in_run[v->runs - 1][l] = (coordinate)-1;
    }
}

TW_INLINE vec_bits load_run(const char *from, int64_t step) {
    const vec_bits low = (vec_bits)vec_load(from);
    if (step == REAL_BYTES)
        return low;
    const vec_bits high = (vec_bits)vec_load(from + VECTOR_BYTES);
    vec_bits even;
    TW_UNROLLED_FOR (l, LANES)
        even[l] = l < LANES / 2 ? low[2 * l % LANES] : high[2 * l % LANES];
    return even;
}

static vec load_lanes(const tw_pack_args *p, const patch_vector *v, int64_t offset,
                      vec_bits inside) {
    vec x = vec_zero();
    for (int l = 0; l < LANES; l++)
        if (inside[l])
            x[l] = (real)tw_get_real(p->b + (offset + v->offset[l]), p->dtype, 0);
    return x;
}

/* With a `step` of 0, and at the ends of the image's memory, lanes are loaded one by one. */
TW_INLINE void pack_patch_vector(const tw_pack_args *p, const tw_patches *g, const patch_vector *v,
                                 const tap *taps, int64_t count, int64_t step, int runs, char *to) {
    const char *image = p->b;
    const int64_t least = -v->least_start, most = g->solid_bytes - LANES * step - v->most_start;
    const int64_t to_row = p->strip * REAL_BYTES, first_start = v->run_start[0];
    vec_bits at[TW_MAX_IMAGE_AXES], side[TW_MAX_IMAGE_AXES];
    TW_UNROLLED_FOR (axis, TW_MAX_IMAGE_AXES) {
        at[axis] = v->at[axis];
        side[axis] = (vec_bits){0} + (coordinate)g->input[axis];
    }
    for (const tap *t = taps; t < taps + count; t++, to += to_row) {
        const vec_bits inside =
            (vec_bits)((at[0] + t->shift[0] < side[0]) & (at[1] + t->shift[1] < side[1]) &
                       (at[2] + t->shift[2] < side[2]));
        if (!step || t->offset < least || t->offset > most) {
            vec_store(to, load_lanes(p, v, t->offset, inside));
            continue;
        }
        vec_bits x = load_run(image + (t->offset + first_start), step);
        for (int r = 1; r < runs; r++)
            x = (x & ~v->in_run[r]) |
                (load_run(image + (t->offset + v->run_start[r]), step) & v->in_run[r]);
        vec_store(to, (vec)(x & inside));
    }
}

/* One strip. Later vectors go first, as a store may run into the next row. */
static void pack_patches(const tw_pack_args p, const tw_patches *g, int64_t first_column) {
    const int64_t step = g->stride[LAST_AXIS] * g->pixel_stride[LAST_AXIS];
    const bool whole = p.dtype == REAL_DTYPE && g->solid_bytes;
    for (int64_t i = 0; i < p.count; i += TAPS_AT_ONCE) {
        const int64_t count = tw_min(TAPS_AT_ONCE, p.count - i);
        tap taps[TAPS_AT_ONCE];
        find_taps(g, p.rows + i, count, taps);
        for (int64_t j = (p.columns - 1) / LANES * LANES; j >= 0; j -= LANES) {
            char *to = p.to + (i * p.strip + j) * REAL_BYTES;
            patch_vector v;
            find_patches(g, first_column + j, p.columns - j, step, &v);
            if (whole && step == REAL_BYTES && v.runs == 1)
                pack_patch_vector(&p, g, &v, taps, count, REAL_BYTES, 1, to);
            else if (whole && step == REAL_BYTES)
                pack_patch_vector(&p, g, &v, taps, count, REAL_BYTES, v.runs, to);
            else if (whole && step == 2 * REAL_BYTES)
                pack_patch_vector(&p, g, &v, taps, count, 2 * REAL_BYTES, v.runs, to);
            else
                pack_patch_vector(&p, g, &v, taps, count, 0, 0, to);
        }
    }
}

#endif
